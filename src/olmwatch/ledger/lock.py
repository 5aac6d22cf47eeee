"""One service for each state folder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from olmwatch.disk.mounts import locate
from olmwatch.errors import SettingsError


@contextlib.contextmanager
def own_state(state: Path, guards: str | None = None, patience: float = 1.0) -> Iterator[None]:
    """Make the state folder and hold it. The kernel lets go if we are killed, so no lock is ever stale.

    `guards` is what the user would say is in use. The `patience` is for a predecessor that was killed a moment ago.
    """
    if (location := locate(state)).remote:
        raise SettingsError(
            f"the state folder {state} is on a network mount ({location.filesystem}), where SQLite is not safe. "
            "Name a local folder with --state"
        )
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("a+")
    except OSError as error:
        raise SettingsError(
            f"cannot use the state folder {state}: {error.strerror}. Name another with --state"
        ) from None
    with lock:
        deadline = time.monotonic() + patience
        while not _try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                holder = (state / "lock").read_text().strip()
                way_out = "wait for it" if guards else "use another --state"
                raise SettingsError(f"{guards or state} is in use by olmwatch process {holder}. Stop it, or {way_out}")
            time.sleep(0.05)
        lock.truncate(0)
        with contextlib.suppress(OSError):  # A full disk is an outage to wait out, not a reason to refuse.
            os.write(lock.fileno(), f"{os.getpid()}\n".encode())
        yield


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
