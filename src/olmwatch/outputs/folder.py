"""A Destination that is a tree of folders."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from olmwatch.disk.folder import REFUSED_NAME, Folder, draft_name
from olmwatch.disk.tree import Tree
from olmwatch.doors import Content, NameRefused, NameTaken
from olmwatch.outputs.content import opened, sha256


class FolderDestination:
    stem = None

    def __init__(self, tree: Tree, replaceable: Collection[str] = ()) -> None:
        """`replaceable` holds the SHA-256 of earlier results that may give way to new ones."""
        self._tree = tree
        self._replaceable = replaceable

    async def holds_any(self, folder: PurePosixPath, stem: str, suffixes: Collection[str]) -> bool:
        def look(root: Folder) -> bool:
            with root.mirror(folder) as here:
                names = (stem + suffix for suffix in suffixes)
                return any(here.stat(name) and not self._may_replace(here, name) for name in names)

        return await self._tree.run(look)

    async def publish(self, folder: PurePosixPath, stem: str, files: Mapping[str, Content], token: str) -> None:
        def write(root: Folder) -> None:
            with root.mirror(folder) as here:
                here.remove(draft_name(token))
                stored = []
                try:
                    for suffix, content in files.items():
                        name = stem + suffix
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


def _store(here: Folder, name: str, content: Content, token: str, replace: bool) -> None:
    try:
        with opened(content) as file:
            here.write(name, file, token, replace=replace)
    except FileExistsError:
        if here.sha256(name) != sha256(content):
            raise NameTaken(name) from None
    except OSError as error:
        if error.errno in REFUSED_NAME:
            raise NameRefused(name) from error
        raise
