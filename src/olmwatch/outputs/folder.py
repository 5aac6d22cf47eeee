"""A Destination that is a tree of folders."""

import hashlib
import io
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from olmwatch.disk.folder import REFUSED_NAME, Folder, draft_name
from olmwatch.disk.tree import Tree
from olmwatch.doors import NameRefused, NameTaken


class FolderDestination:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    async def holds_any(self, folder: PurePosixPath, names: Collection[str]) -> bool:
        def look(root: Folder) -> bool:
            with root.mirror(folder) as here:
                return any(here.stat(name) for name in names)

        return await self._tree.run(look)

    async def publish(self, folder: PurePosixPath, files: Mapping[str, bytes], token: str) -> None:
        def write(root: Folder) -> None:
            with root.mirror(folder) as here:
                here.remove(draft_name(token))
                try:
                    for name, content in files.items():
                        _store(here, name, content, token)
                except (NameTaken, NameRefused):
                    for name, content in files.items():
                        if _holds(here, name, content):
                            here.remove(name)
                    raise
                here.sync()

        await self._tree.run(write)


def _store(here: Folder, name: str, content: bytes, token: str) -> None:
    try:
        here.write(name, io.BytesIO(content), token)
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
