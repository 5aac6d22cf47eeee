"""A service seen from outside, through its state folder. It need not be running."""

import asyncio
import contextlib
import fnmatch
import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter

from olmwatch import names
from olmwatch.disk.folder import Access, Folder
from olmwatch.disk.identity import Identities
from olmwatch.disk.tree import Tree
from olmwatch.doors import State
from olmwatch.errors import Outage, SettingsError
from olmwatch.intake import failures, looking
from olmwatch.intake.ignore import Ignore
from olmwatch.lanes.registry import Registry
from olmwatch.ledger import Database, InboxRecord, Ledger, Record
from olmwatch.ledger.database import FILE_NAME
from olmwatch.service import control
from olmwatch.service.status import Status
from olmwatch.settings import Limits
from olmwatch.settings.load import SYSTEM_CONFIG, Sources, state_folder

T = TypeVar("T")

SYSTEM_STATE = Path("/var/lib/olmwatch")  # The unit's StateDirectory.
SHARE_PATIENCE = 5.0
MOST_FLAGGED = 10


@dataclass(frozen=True, slots=True)
class Note:
    inbox: str
    name: str
    detail: str
    when: float


@dataclass(slots=True)
class Overview:
    service: Status | None  # None if it is not running.
    done: int  # Within keep_history_days.
    waiting: int = 0
    failed: list[Note] = field(default_factory=list)
    flagged: list[Note] = field(default_factory=list)  # The latest.
    problems: list[str] = field(default_factory=list)  # Met while looking.

    def as_dict(self) -> dict[str, Any]:
        return {"running": self.service is not None} | asdict(self)


@dataclass(slots=True)
class Retried:
    retried: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # With the reason.


def find_state(sources: Sources, folder: Path | None) -> Path:
    """As the settings have it; failing that, the running service's; failing that, a stopped one's."""
    settings = sources.load()
    configured = state_folder(settings)
    if os.path.exists(configured / FILE_NAME):
        return configured
    running = [Path(entry.state) for entry in Registry(settings.runtime).entries() if entry.state]
    if folder is not None:  # Its state was put elsewhere with --state.
        running = [state for state in running if _watches(state, folder / "inbox")]
    if len(running) > 1:
        raise SettingsError(
            f"{len(running)} services are running. Name one with --state: {', '.join(map(str, running))}"
        )
    if running:
        return running[0]
    if folder is None and os.path.exists(Path("state", FILE_NAME)):
        return Path.cwd() / "state"
    return SYSTEM_STATE if settings.state is None and sources.file() == SYSTEM_CONFIG else configured


@contextlib.contextmanager
def acting_as_owner(state: Path) -> Iterator[None]:
    """Root acts as the service's user: so the service can use what it makes, and NFS does not take it for nobody."""
    owner = state.stat()
    if os.geteuid() != 0 or owner.st_uid == 0:
        yield
        return
    with contextlib.ExitStack() as undo:
        undo.callback(os.setgroups, os.getgroups())
        undo.callback(os.setegid, os.getegid())
        undo.callback(os.seteuid, 0)
        try:
            os.initgroups(pwd.getpwuid(owner.st_uid).pw_name, owner.st_gid)
        except KeyError:  # As in a container.
            os.setgroups([])
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        yield


def _watches(state: Path, inbox: Path) -> bool:
    with contextlib.suppress(SettingsError), Office(state) as office:
        return any(os.path.realpath(each.path) == os.path.realpath(inbox) for each in office.inboxes)
    return False


class Office:
    def __init__(self, state: Path) -> None:
        try:
            (state / FILE_NAME).stat()
        except PermissionError:
            raise SettingsError(f"{state} is private to the service. Run this with sudo") from None
        except OSError:
            raise SettingsError(f"no service has run with {state}. Name the DIR, --config or --state of one") from None
        self._state = state
        with contextlib.ExitStack() as stack:
            stack.enter_context(acting_as_owner(state))
            self._ledger = Ledger(stack.enter_context(contextlib.closing(Database(state))))
            self.inboxes = self._ledger.inboxes.all()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def overview(self) -> Overview:
        answer = control.ask(self._state, "status")
        service = TypeAdapter(Status).validate_python(answer) if answer else None
        overview = Overview(service, self._ledger.documents.totals().get(State.DONE, 0))
        for inbox in self.inboxes:
            try:
                overview.failed += [
                    Note(inbox.name, names.as_unicode(failure.name), failure.reason, failure.when)
                    for failure in self._failures(inbox)
                ]
                overview.waiting += 0 if service else self._count_waiting(inbox)
            except Outage as outage:
                overview.problems.append(names.one_line(str(outage)))
        overview.waiting += sum(inbox.waiting for inbox in service.inboxes) if service else 0
        overview.failed.sort(key=lambda note: -note.when)
        overview.flagged = [
            Note(record.door, names.as_unicode(record.name), _doubts(record), record.finished or 0)
            for record in self._ledger.documents.recently_flagged(MOST_FLAGGED)
        ]
        return overview

    def retry(self, patterns: Sequence[str]) -> Retried:
        outcome = Retried()
        for inbox in self.inboxes:
            for failure in self._failures(inbox):
                if any(failure.name == pattern or fnmatch.fnmatchcase(failure.name, pattern) for pattern in patterns):
                    try:
                        if self._put_back(inbox, PurePosixPath(failure.name)):
                            outcome.retried.append(names.as_unicode(failure.name))
                        else:
                            outcome.left[names.as_unicode(failure.name)] = "only its reason is there. Drop it again"
                    except Outage as outage:
                        outcome.left[names.as_unicode(failure.name)] = names.one_line(str(outage))
        return outcome

    def reload(self) -> list[str]:
        """Returns the changed settings that need a restart."""
        if (answer := control.ask(self._state, "reload")) is None:
            raise SettingsError(f"no service is running with {self._state}")
        if answer["mistakes"]:
            raise SettingsError("\n".join([*answer["mistakes"], "the service goes on with its old settings"]))
        return list(answer["need_restart"])

    def accept(self, tree: Path) -> None:
        if not Identities(self._state).forget(Path(os.path.abspath(tree))):
            raise SettingsError(f"{tree} is not one of the service's folders. Name it as olmwatch status does")

    def _put_back(self, inbox: InboxRecord, name: PurePosixPath) -> bool:
        kept = self._ledger.kept(inbox.name)
        with self._tree("failed", inbox.failed).opened() as failed, self._tree("inbox", inbox.path).opened() as target:
            original = kept.original_of(str(name))
            if not failures.retry(failed, target, name, original):
                return False
        if original:
            kept.forget_failure(str(name))
        return True

    def _failures(self, inbox: InboxRecord) -> list[failures.Failure]:
        return self._look(self._tree("failed", inbox.failed), lambda root: list(failures.failures(root)))

    def _count_waiting(self, inbox: InboxRecord) -> int:
        kept = self._ledger.kept(inbox.name).stamps()
        found = self._look(
            self._tree("inbox", inbox.path), lambda root: looking.sweep(root, Ignore(), Limits().folder_depth)
        )
        return sum(kept.get(name) != stamp for name, stamp in found.files.items())

    def _tree(self, role: str, path: Path) -> Tree:
        return Tree(role, path, Identities(self._state), Access(), visiting=True)

    def _look(self, tree: Tree, work: Callable[[Folder], T]) -> T:
        async def look() -> T:
            await asyncio.wait_for(tree.run(lambda root: None), SHARE_PATIENCE)
            return await tree.run(work)

        try:
            return asyncio.run(look())
        except TimeoutError:
            raise Outage(f"{tree.path} does not answer") from None


def _doubts(record: Record) -> str:
    return f"{record.flagged} of {record.pages} pages{record.flags and ': '}{record.flags.replace(' ', ', ')}"
