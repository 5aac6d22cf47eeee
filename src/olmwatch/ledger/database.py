"""The SQLite file: opening it, migrating it, and making it durable."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from olmwatch.errors import Outage, SettingsError

FILE_NAME = "ledger.sqlite3"
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))  # The schema's version is how many ran.

_OUTAGES = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY}

Values = Sequence[object] | Mapping[str, object]


class Database:
    def __init__(self, state: Path, migrations: Sequence[Path] = MIGRATIONS) -> None:
        self.path = state / FILE_NAME
        try:
            self._connection = sqlite3.connect(self.path, isolation_level=None)
            self._connection.row_factory = sqlite3.Row
            if not self.path.stat().st_size:  # Only then, as this one writes, and `status` must work on a full disk.
                self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            # With these, a commit survives our death at once, and a power cut after `flush`. Pruned text is erased.
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
            )
            self._migrate(migrations)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
                self._connection.close()
                raise self._outage(error) from None
            raise SettingsError(f"cannot open {self.path}: {error}. Check its permissions and the disk") from None
        except sqlite3.DatabaseError as error:
            raise SettingsError(
                f"{self.path} is damaged: {error}. Restore it, or move it away: no original is lost, "
                "but unfinished and kept files are read again"
            ) from None

    def _migrate(self, migrations: Sequence[Path]) -> None:
        version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(migrations):
            raise SettingsError(f"{self.path} was written by a newer olmwatch (format {version}). Upgrade this one")
        for number, script in enumerate(migrations[version:], version + 1):
            try:
                self._connection.executescript(f"BEGIN; {script.read_text()}; PRAGMA user_version = {number}; COMMIT;")
            finally:
                self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    def run(self, statement: str, values: Values = ()) -> list[sqlite3.Row]:
        with self._outages():
            return self._connection.execute(statement, values).fetchall()

    def run_many(self, statement: str, rows: Iterable[Values]) -> None:
        with self._outages(), self._connection:
            self._connection.execute("BEGIN")
            self._connection.executemany(statement, rows)

    async def flush(self) -> None:
        """Make everything so far survive a power cut, without stopping the loop as synchronous=FULL would."""

        def sync_log() -> None:
            with open(f"{self.path}-wal", "rb") as log:  # SQLite holds no lock on this file for our close to drop.
                os.fsync(log.fileno())

        try:
            await asyncio.to_thread(sync_log)
        except OSError as error:
            raise self._outage(error) from error

    def shrink(self) -> None:
        """Give the space of deleted rows back, and leave no copy of them in the log."""
        with self._outages():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def outside_writes(self) -> int:
        """A number that changes whenever another process has written."""
        return int(self.run("PRAGMA data_version")[0][0])

    @contextlib.contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in _OUTAGES:
                raise
            raise self._outage(error) from error

    def _outage(self, error: Exception) -> Outage:
        return Outage(f"cannot write {self.path}: {error}. Free some space or check the disk; work goes on by itself")
