"""Whether the folders that the settings name can work together."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from olmwatch.settings.schema import InboxSettings


def trees(inbox: InboxSettings) -> dict[str, Path]:
    """The folders that an inbox uses, by role."""
    used = {"inbox": inbox.path, "outbox": inbox.outbox, "failed": inbox.failed}
    return used | {"done": inbox.done} if inbox.originals == "move" and inbox.done else used


def mistakes(inboxes: Sequence[InboxSettings], state: Path, resolve: Callable[[Path], Path]) -> Iterator[str]:
    for name, count in Counter(inbox.name for inbox in inboxes).items():
        if count > 1:
            yield f"inbox.name: {count} inboxes are called {name}. Give each a name of its own"
    for inbox in inboxes:
        if inbox.group is not None and os.geteuid() != 0 and inbox.group not in (os.getegid(), *os.getgroups()):
            yield f"inbox.group: this user is not in group {inbox.group}, so cannot give it results. Add the user to it"

    folders = [(role, inbox.name, resolve(path)) for inbox in inboxes for role, path in trees(inbox).items()]
    folders.append(("state", "", resolve(state)))
    for (role, owner, outer), (other, other_owner, inner) in itertools.permutations(folders, 2):
        what, other_what = _describe(role, owner), _describe(other, other_owner)
        if inner == outer:
            if what < other_what:
                yield f"{what} and {other_what} are both {inner}. Give each a folder of its own"
        elif inner.is_relative_to(outer) and role in ("inbox", "failed", "state"):
            harm = "read as new documents" if role == "inbox" else "mistaken for its own"
            yield f"{other_what}, {inner}, is inside {what}, {outer}, so its files would be {harm}. Move it outside"
        elif inner.is_relative_to(outer) and other in ("inbox", "state"):
            yield f"{other_what}, {inner}, is inside {what}, {outer}, so results could land in it. Move it outside"


def _describe(role: str, owner: str) -> str:
    return f"the {role} folder of '{owner}'" if owner else f"the {role} folder"
