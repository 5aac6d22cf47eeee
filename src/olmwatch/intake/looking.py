"""Looking at an inbox. All of it blocks, and so belongs in the inbox's threads."""

import contextlib
import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import BinaryIO

from olmwatch.disk.folder import Folder
from olmwatch.intake.ignore import Ignore
from olmwatch.model import Stamp
from olmwatch.pages.sniff import unfinished


@dataclass(slots=True)
class Sweep:
    files: dict[str, Stamp] = field(default_factory=dict)  # By path within the inbox.
    closed: dict[str, str] = field(default_factory=dict)  # Folders that were not entered, and why.
    cpu_seconds: float = 0.0

    def lacks(self, names: Iterable[str]) -> list[str]:
        """Those that have gone. Nothing can be said of a file in a folder that is closed."""
        closed = tuple("" if folder == "." else f"{folder}/" for folder in self.closed)
        return [name for name in names if name not in self.files and not name.startswith(closed)]


def sweep(root: Folder, ignore: Ignore, deepest: int) -> Sweep:
    found, began = Sweep(), time.thread_time()

    def walk(folder: Folder, prefix: str, depth: int) -> None:
        for name in _list(folder, prefix, ignore, found):
            if depth == deepest:
                found.closed[prefix + name] = f"is more than {deepest} folders deep. Move its files higher up"
                continue
            try:
                with contextlib.suppress(FileNotFoundError), folder.enter(PurePosixPath(name)) as inner:
                    walk(inner, f"{prefix}{name}/", depth + 1)
            except OSError as error:
                found.closed[prefix + name] = f"cannot be opened: {_cause_and_remedy(error)}"

    walk(root, "", 0)
    found.cpu_seconds = time.thread_time() - began
    return found


def _list(folder: Folder, prefix: str, ignore: Ignore, found: Sweep) -> list[str]:
    """Note a folder's regular files, and return its subfolders."""
    subfolders = []
    with os.scandir(folder.fd) as entries:
        for entry in entries:
            path = prefix + entry.name
            if ignore.entry(entry.name, path):
                continue
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.name)
            elif entry.is_file(follow_symlinks=False):
                try:
                    found.files[path] = Stamp.of(entry.stat(follow_symlinks=False))
                except FileNotFoundError:
                    pass
                except OSError as error:
                    found.closed[prefix[:-1] or "."] = f"has files that are out of reach: {_cause_and_remedy(error)}"
    return subfolders


def _cause_and_remedy(error: OSError) -> str:
    remedy = "Let the service's user read it" if isinstance(error, PermissionError) else "Check the disk or share"
    return f"{error.strerror}. {remedy}"


def stamp(root: Folder, name: str) -> Stamp | None:
    """None if there is no regular file by that name."""
    path = PurePosixPath(name)
    with contextlib.suppress(FileNotFoundError, PermissionError), root.enter(path.parent) as folder:
        if (found := folder.stat(path.name)) and stat.S_ISREG(found.st_mode):
            return Stamp.of(found)
    return None


@contextlib.contextmanager
def opened(root: Folder, name: str) -> Iterator[BinaryIO]:
    path = PurePosixPath(name)
    with root.enter(path.parent) as folder, folder.open(path.name) as file:
        yield file


def inspect(root: Folder, name: str, remote: bool) -> tuple[Stamp, str | None] | None:
    """The file's stamp, and why it does not look whole. None if it has gone."""
    try:
        with opened(root, name) as file:  # Opening is also what makes NFS ask the server, and not its cache.
            reason = unfinished(file)
            if reason is None and not remote and _is_open_for_writing(file):
                reason = "a program still has it open for writing"
            return Stamp.of(os.fstat(file.fileno())), reason
    except FileNotFoundError:
        return None
    except OSError as error:
        found = stamp(root, name)
        return (found, f"it cannot be read: {error.strerror}") if found else None


def _is_open_for_writing(file: BinaryIO) -> bool:
    """A read lease is refused while anyone has the file open for writing. Network mounts refuse it at will."""
    try:
        # Or a writer who came in this very instant would have us killed with SIGIO.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:  # It is another user's and we lack CAP_LEASE, or the filesystem has no leases.
        pass
    return False
