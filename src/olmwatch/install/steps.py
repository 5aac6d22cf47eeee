"""The things that installing does to a machine. Each can be told instead of done."""

import contextlib
import shlex
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from olmwatch.errors import SettingsError


@dataclass(frozen=True, slots=True)
class Write:
    path: Path
    text: str

    def __str__(self) -> str:
        return f"write {self.path}"

    def is_needed(self) -> bool:
        try:
            return self.path.read_bytes() != self.text.encode()
        except OSError:
            return True

    def do(self) -> None:
        draft = self.path.with_name(f".{self.path.name}.tmp")
        try:
            for folder in reversed(self.path.parents):
                if not folder.exists():
                    folder.mkdir()
                    folder.chmod(0o755)  # The service must read these, whatever the administrator's umask.
            draft.write_bytes(self.text.encode())
            draft.chmod(0o644)
            draft.replace(self.path)
        except OSError as error:
            raise SettingsError(f"cannot write {self.path}: {error.strerror}") from None


@dataclass(frozen=True, slots=True)
class Remove:
    path: Path

    def __str__(self) -> str:
        return f"remove {self.path}"

    def do(self) -> None:
        try:
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise SettingsError(f"cannot remove {self.path}: {error.strerror}") from None
        if self.path.parent.name.endswith(".service.d"):
            with contextlib.suppress(OSError):  # It may hold the administrator's own drop-ins.
                self.path.parent.rmdir()


@dataclass(frozen=True, slots=True)
class Run:
    argv: tuple[str, ...]
    remedy: str | None  # None if its failure stops nothing. It prints its own reason.
    witness: tuple[str, ...] = ()  # A command that tells more of a failure.

    def __str__(self) -> str:
        return f"run {shlex.join(self.argv)}"

    def do(self) -> None:
        try:
            status = subprocess.call(self.argv)
            if status and self.witness:
                subprocess.call(self.witness)
        except OSError as error:
            raise SettingsError(f"cannot run {error.filename}: {error.strerror}") from None
        if status and self.remedy is not None:
            raise SettingsError(f"{shlex.join(self.argv)} failed. {self.remedy}")


Step = Write | Remove | Run


def foretell(step: Step) -> str:
    """For a dry run. What was shipped and is only copied is not worth showing."""
    if isinstance(step, Write) and not step.path.name.endswith((".service", ".sample.toml")):
        return f"Would {step}:\n{textwrap.indent(step.text, '    ')}"
    return f"Would {step}"
