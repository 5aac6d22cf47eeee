"""The Origin of a file in an inbox."""

import asyncio
import contextlib
import os
import time
from pathlib import Path, PurePosixPath

from olmwatch import names
from olmwatch.disk.folder import Folder
from olmwatch.disk.tree import outage
from olmwatch.doors import Copy, Origin, Receipt, Withdrawn
from olmwatch.errors import DocumentError, Outage
from olmwatch.intake import looking, shelving
from olmwatch.intake.copying import copy_and_hash
from olmwatch.intake.premises import Premises
from olmwatch.intake.settling import UNKNOWN, Sighting, Verdict
from olmwatch.intake.unpacked import Unpacked
from olmwatch.model import Stamp
from olmwatch.pages.prepared import Member, too_large


class Original:
    def __init__(self, premises: Premises, name: str, stamp: Stamp = UNKNOWN) -> None:
        self.source = str(premises.inbox.path / name)
        self.gone = False
        self._premises = premises
        self._name = name
        self._stamp = stamp  # Of the content that was offered.

    @property
    def _path(self) -> PurePosixPath:
        return PurePosixPath(self._name)

    async def fetch(self, into: Path, limit: int) -> Copy:
        if self._stamp == UNKNOWN:
            self._stamp = await self._settled()
        await self._clear_old_reason()
        copy = await self._copy(self._stamp, into, limit)
        if copy is None:
            raise Withdrawn("it has changed")
        if self._premises.kept.recognise(self._name, self._stamp, copy.sha256):
            raise Withdrawn("it has been read before")
        return copy

    async def newer(self, sha256: str, into: Path, limit: int) -> bool:
        while (stamp := await self._settled()) != self._stamp:
            try:
                copy = await self._copy(stamp, into, limit)
            except DocumentError:
                raise Withdrawn("it has changed") from None
            if copy is not None and copy.sha256 != sha256:
                return True
            if copy is not None:
                self._stamp = stamp
        return False

    async def has_place(self, stem: str, failed: bool) -> bool:
        shelf = self._premises.shelf(failed)
        return shelf is None or await shelf.run(lambda root: shelving.has_place(root, self._path, stem))

    async def retire(self, receipt: Receipt) -> None:
        name = shelving.shelved_name(self._path, receipt.stem)
        await self._premises.inbox.run(lambda root: self._put_away(root, name, receipt))
        if self._premises.rules.originals == "keep":
            failed_as = str(self._path.parent / name) if receipt.failed else None
            self._premises.kept.add(self._name, self._stamp, receipt.sha256, failed_as)

    def member(self, name: PurePosixPath, member: Member) -> Origin | None:
        if self._premises.ignore.path("/".join(member.parts)):
            return None
        return Unpacked(self.source, name, member, self._premises.failed)

    async def _copy(self, stamp: Stamp, into: Path, limit: int) -> Copy | None:
        """None if the file is not, from first to last, the one with this stamp."""

        def copy(root: Folder) -> Copy | None:
            try:
                with looking.opened(root, self._name) as file:
                    if Stamp.of(os.fstat(file.fileno())) != stamp:
                        return None
                    if stamp.size > limit:
                        raise DocumentError(too_large(limit))
                    sha256 = copy_and_hash(file, into, stamp.size)
                    return Copy(sha256, stamp.size) if Stamp.of(os.fstat(file.fileno())) == stamp else None
            except FileNotFoundError:
                return None
            except PermissionError:
                raise DocumentError("may not be read by the service's user. Change its permissions.") from None

        return await self._premises.inbox.run(copy)

    async def _settled(self) -> Stamp:
        """The stamp of whatever has the name now, once it has stopped changing."""
        inbox, rules = self._premises.inbox, self._premises.rules
        stamp = await inbox.run(lambda root: looking.stamp(root, self._name))
        if stamp == self._stamp:
            return self._stamp
        sighting = Sighting(stamp or UNKNOWN, time.time(), time.monotonic())
        while sighting.verdict(time.monotonic(), rules) is not Verdict.READY:
            await asyncio.sleep(sighting.due_at(rules) - time.monotonic())
            found = await inbox.run(lambda root: looking.inspect(root, self._name, inbox.remote))
            if found is None:
                raise Withdrawn("it has been taken out of the inbox")
            sighting.inspected(*found, time.monotonic())
        return sighting.stamp

    async def _clear_old_reason(self) -> None:
        """Somebody who drags a failed file back into the inbox leaves its reason behind."""

        def clear(root: Folder) -> None:
            with contextlib.suppress(OSError), root.enter(self._path.parent) as folder:
                if folder.stat(self._path.name) is None:
                    folder.remove(self._path.name + names.ERROR_SUFFIX)

        with contextlib.suppress(Outage):
            await self._premises.failed.run(clear)

    def _put_away(self, root: Folder, name: str, receipt: Receipt) -> None:
        tree = self._premises.shelf(receipt.failed)
        with contextlib.ExitStack() as stack:
            shelf = here = None
            if tree is not None:
                shelf = stack.enter_context(stack.enter_context(tree.opened()).mirror(self._path.parent))
            if self._premises.rules.originals != "keep":
                with contextlib.suppress(FileNotFoundError):
                    here = stack.enter_context(root.enter(self._path.parent))
            try:
                shelving.put_away(here, self._path.name, shelf, name, receipt)
            except OSError as error:
                where = f"to {tree.path}" if tree else "away"
                raise outage(f"cannot move originals from {self._premises.inbox.path} {where}", error) from error
