"""What is remembered about inboxes: where they are, and which of the files in them have been read."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from olmwatch.ledger.database import Database
from olmwatch.model import Stamp


class InboxRecord(NamedTuple):
    name: str
    path: Path
    failed: Path
    keeps: bool


class Inboxes:
    def __init__(self, database: Database) -> None:
        self._db = database

    def replace(self, inboxes: Sequence[InboxRecord]) -> None:
        self._db.run("DELETE FROM inboxes")
        rows = [(name, os.fsencode(path), os.fsencode(failed), keeps) for name, path, failed, keeps in inboxes]
        self._db.run_many("INSERT INTO inboxes VALUES (?, ?, ?, ?)", rows)

    def all(self) -> list[InboxRecord]:
        return [
            InboxRecord(name, Path(os.fsdecode(path)), Path(os.fsdecode(failed)), bool(keeps))
            for name, path, failed, keeps in self._db.run("SELECT * FROM inboxes ORDER BY name")
        ]


class KeptFiles:
    """The originals that one inbox keeps."""

    def __init__(self, database: Database, door: str) -> None:
        self._db = database
        self._door = door

    def stamps(self) -> dict[str, Stamp]:
        rows = self._db.run("SELECT name, size, mtime_ns, ctime_ns FROM kept WHERE door = ?", [self._door])
        return {os.fsdecode(name): Stamp(*stamp) for name, *stamp in rows}

    def missing(self) -> set[str]:
        rows = self._db.run("SELECT name FROM kept WHERE door = ? AND missing_since IS NOT NULL", [self._door])
        return {os.fsdecode(name) for (name,) in rows}

    def outcome(self, name: str) -> tuple[str | None, str | None]:
        """The hash of what was read, and its path under failed/ if it failed."""
        query = "SELECT sha256, failed_as FROM kept WHERE door = ? AND name = ?"
        for sha256, failed_as in self._db.run(query, [self._door, os.fsencode(name)]):
            return sha256, failed_as and os.fsdecode(failed_as)
        return None, None

    def put(self, name: str, stamp: Stamp, sha256: str | None, failed_as: str | None) -> None:
        row = [self._door, os.fsencode(name), *stamp, sha256, failed_as and os.fsencode(failed_as)]
        self._db.run("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row)

    def mark_missing(self, names: Iterable[str], since: float | None) -> None:
        rows = [(since, self._door, os.fsencode(name)) for name in names]
        self._db.run_many("UPDATE kept SET missing_since = ? WHERE door = ? AND name = ?", rows)

    def forget_missing(self, before: float) -> list[str]:
        rows = self._db.run(
            "DELETE FROM kept WHERE door = ? AND missing_since < ? RETURNING name", [self._door, before]
        )
        return [os.fsdecode(name) for (name,) in rows]

    def original_of(self, failed_as: str) -> tuple[str, Stamp] | None:
        """The kept file that something in failed/ is a copy of, as it was then."""
        query = "SELECT name, size, mtime_ns, ctime_ns FROM kept WHERE door = ? AND failed_as = ?"
        rows = self._db.run(query, [self._door, os.fsencode(failed_as)])
        return next(((os.fsdecode(name), Stamp(*stamp)) for name, *stamp in rows), None)

    def forget_failure(self, failed_as: str) -> None:
        """Have the original of this failure read again."""
        self._db.run("DELETE FROM kept WHERE door = ? AND failed_as = ?", [self._door, os.fsencode(failed_as)])

    def outside_writes(self) -> int:
        return self._db.outside_writes()
