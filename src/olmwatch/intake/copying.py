"""Copying a file into the spool while hashing it."""

import contextlib
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from olmwatch.disk.tree import outage


def copy_and_hash(source: BinaryIO, into: Path, size: int) -> str:
    """Reads no further than `size`, in case the file never stops growing. A failure to write is an Outage."""
    digest = hashlib.sha256()
    with _spool_errors(into):
        target = io.FileIO(into, "w")
    with target:
        while size > 0 and (chunk := memoryview(source.read(min(size, 1 << 20)))):
            size -= len(chunk)
            digest.update(chunk)
            with _spool_errors(into):
                while chunk:
                    chunk = chunk[target.write(chunk) :]
    return digest.hexdigest()


@contextlib.contextmanager
def _spool_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with contextlib.suppress(OSError):
            file.unlink()  # Half a copy would keep the disk full for the ledger.
        raise outage(f"cannot write to {file.parent.parent}", error) from error
