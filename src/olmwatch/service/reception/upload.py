"""A file that a client has sent, and the Origin that it is to the pipeline."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from olmwatch.disk.tree import outage
from olmwatch.doors import Copy, Origin, Receipt, Withdrawn
from olmwatch.errors import DocumentError
from olmwatch.pages.prepared import Member

IS_AN_ARCHIVE = "is an archive. Send its documents one by one, or drop it into an inbox."


@dataclass(frozen=True, slots=True)
class Upload:
    """It lies in the state folder and never changes. Whoever put it there removes it."""

    file: Path
    source: str
    sha256: str
    size: int

    @property
    def gone(self) -> bool:
        return False

    async def fetch(self, into: Path, limit: int) -> Copy:
        try:
            into.unlink(missing_ok=True)  # noqa: ASYNC240
            into.hardlink_to(self.file)  # noqa: ASYNC240
        except FileNotFoundError:
            raise Withdrawn("its upload has been removed") from None
        except OSError as error:
            raise outage(f"cannot write to {into.parent.parent}", error) from error
        return Copy(self.sha256, self.size)

    async def newer(self, sha256: str, into: Path, limit: int) -> bool:
        return False

    async def has_place(self, stem: str, failed: bool) -> bool:
        return True

    async def retire(self, receipt: Receipt) -> None:
        pass

    def member(self, name: PurePosixPath, member: Member) -> Origin | None:
        raise DocumentError(IS_AN_ARCHIVE)
