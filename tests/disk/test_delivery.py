from pathlib import PurePosixPath

import pytest

from olmwatch.disk.folder import Access, draft_name
from olmwatch.disk.identity import Identities
from olmwatch.disk.tree import Tree
from olmwatch.doors import NameRefused, NameTaken
from olmwatch.outputs.folder import FolderDestination
from tests.support.daemon import files
from tests.support.inboxes import put

TOP = PurePosixPath()
RESULTS = {".json": b"our json", ".md": b"our text"}


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


@pytest.fixture
def destination(tmp_path, outbox):
    return FolderDestination(Tree("outbox", outbox, Identities(tmp_path), Access()))


async def test_a_delivery_that_was_cut_short_is_completed(destination, outbox):
    put(outbox / "a.json", RESULTS[".json"])
    put(outbox / draft_name("t"), b"our")
    await destination.publish(TOP, "a", RESULTS, "t")
    assert (files(outbox), (outbox / "a.md").read_bytes()) == (["a.json", "a.md"], RESULTS[".md"])


@pytest.mark.parametrize("theirs", [{"a.md": b"theirs"}, {"a.json": b"a twin's", "a.md": RESULTS[".md"]}])
async def test_when_a_name_is_taken_only_our_own_files_are_taken_back(destination, outbox, theirs):
    for name, content in theirs.items():
        put(outbox / name, content)
    with pytest.raises(NameTaken):
        await destination.publish(TOP, "a", RESULTS, "t")
    assert {name: (outbox / name).read_bytes() for name in files(outbox)} == theirs


async def test_a_name_that_the_filesystem_refuses_leaves_nothing_behind(destination, outbox):
    with pytest.raises(NameRefused):
        await destination.publish(TOP, "a" * 252, {".md": b"fits", ".json": b"does not"}, "t")
    assert files(outbox) == []
