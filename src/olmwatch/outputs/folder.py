"""A Destination that is a tree of folders."""

import hashlib
import io
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from olmwatch.disk.folder import REFUSED_NAME, Folder, draft_name
from olmwatch.disk.tree import Tree
from olmwatch.doors import NameRefused, NameTaken


class FolderDestination:
    stem = None

    def __init__(self, tree: Tree, replaceable: Collection[str] = ()) -> None:
        """`replaceable` holds the SHA-256 of earlier results that may give way to new ones."""
        self._tree = tree
        self._replaceable = replaceable

    async def holds_any(self, folder: PurePosixPath, names: Collection[str]) -> bool:
        def look(root: Folder) -> bool:
            with root.mirror(folder) as here:
                return any(here.stat(name) and not self._may_replace(here, name) for name in names)

        return await self._tree.run(look)

    async def publish(self, folder: PurePosixPath, files: Mapping[str, bytes], token: str) -> None:
        def write(root: Folder) -> None:
            with root.mirror(folder) as here:
                here.remove(draft_name(token))
                stored = []
                try:
                    for name, content in files.items():
                        _store(here, name, content, token, replace=self._may_replace(here, name))
                        stored.append(name)
                except (NameTaken, NameRefused):
                    for name in stored:  # Not those after it: a twin's Markdown is the same as ours, and is not ours.
                        here.remove(name)
                    raise
                here.sync()

        await self._tree.run(write)

    def _may_replace(self, here: Folder, name: str) -> bool:
        return bool(self._replaceable and here.stat(name)) and here.sha256(name) in self._replaceable


def _store(here: Folder, name: str, content: bytes, token: str, replace: bool) -> None:
    try:
        here.write(name, io.BytesIO(content), token, replace=replace)
    except FileExistsError:
        if not _holds(here, name, content):
            raise NameTaken(name) from None
    except OSError as error:
        if error.errno in REFUSED_NAME:
            raise NameRefused(name) from error
        raise


def _holds(here: Folder, name: str, content: bytes) -> bool:
    found = here.stat(name)
    return bool(found and found.st_size == len(content) and here.sha256(name) == hashlib.sha256(content).hexdigest())
