"""Where a batch keeps its ledger and spool."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from olmwatch.errors import SettingsError
from olmwatch.ledger.lock import own_state
from olmwatch.settings.load import state_home


@contextlib.contextmanager
def state_for(out: str | None, chosen: Path | None, keep_days: float) -> Iterator[Path]:
    """One folder for each `out`, held for as long as the batch runs. With no `out`, it goes when the batch ends."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="olmwatch-") as temporary:
            yield Path(temporary)
        return
    # Never `chosen` itself, which may be a service's.
    batches = (chosen or state_home()) / "batches"
    spelling = out if "://" in out else os.path.realpath(out)
    state = batches / hashlib.sha256(os.fsencode(spelling)).hexdigest()[:16]
    with own_state(state, guards=out):
        _remove_old(batches, state, time.time() - keep_days * 86400)
        yield state


def _remove_old(batches: Path, ours: Path, before: float) -> None:
    """Nothing else would ever prune the text of a batch that is not run again."""
    for state in batches.iterdir():
        with contextlib.suppress(OSError, SettingsError):
            if state != ours and state.stat().st_mtime < before:
                with own_state(state, patience=0):
                    shutil.rmtree(state)
