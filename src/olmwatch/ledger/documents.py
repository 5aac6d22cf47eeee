"""How far each document has come."""

import os
import sqlite3
from dataclasses import dataclass, fields
from typing import Any

from olmwatch.doors import State
from olmwatch.ledger.database import Database

_NAMES = ("name", "stem", "name_key")
_UNFINISHED = "state IN ('reading', 'delivering')"


@dataclass(slots=True)
class Record:
    """A row of `documents`. The schema says what the columns mean."""

    token: str
    door: str
    name: str
    arrived: float
    size: int
    archive: str | None = None
    state: State = State.READING
    sha256: str | None = None
    openings: int = 0
    error: str | None = None
    stem: str | None = None
    name_key: str | None = None
    published: bool = False
    pages: int | None = None
    flagged: int = 0
    finished: float | None = None
    file_flags: str = ""
    recipe: str | None = None
    suffix: str | None = None
    flags: str = ""


_COLUMNS = [field.name for field in fields(Record)]
_SAVE = (
    f"INSERT INTO documents ({', '.join(_COLUMNS)}) VALUES ({', '.join(f':{column}' for column in _COLUMNS)}) "
    f"ON CONFLICT (token) DO UPDATE SET {', '.join(f'{column} = :{column}' for column in _COLUMNS[1:])}"
)


class Documents:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, record: Record) -> None:
        row = {column: getattr(record, column) for column in _COLUMNS}
        self._db.run(_SAVE, row | {column: os.fsencode(row[column]) for column in _NAMES if row[column] is not None})

    def forget(self, token: str) -> None:
        self._db.run("DELETE FROM documents WHERE token = ?", [token])

    def get(self, token: str) -> Record | None:
        return next(iter(self._where("token = ?", token)), None)

    def unfinished(self) -> list[Record]:
        return self._where(f"{_UNFINISHED} ORDER BY arrived")

    def namesakes(self, door: str, name_key: str) -> list[Record]:
        """The latest record for each spelling of this name."""
        latest = "SELECT max(rowid) FROM documents WHERE door = ? AND name_key = ? GROUP BY stem"
        return self._where(f"rowid IN ({latest})", door, os.fsencode(name_key))

    def recently_flagged(self, limit: int) -> list[Record]:
        return self._where("state = 'done' AND flagged > 0 ORDER BY finished DESC LIMIT ?", limit)

    def totals(self) -> dict[State, int]:
        rows = self._db.run("SELECT state, count(*) FROM documents GROUP BY state")
        return {State(state): count for state, count in rows}

    def prune(self, before: float, most: int) -> int:
        """Forget finished documents. An archive's members go with it, since they say how far it has come."""
        old = "SELECT token FROM documents WHERE state IN ('done', 'failed') AND finished < ? AND archive IS NULL"
        return len(self._db.run(f"DELETE FROM documents WHERE token IN ({old} LIMIT ?) RETURNING 1", [before, most]))

    def _where(self, condition: str, *values: object) -> list[Record]:
        # By name, since a newer release's `status` may add a column while this one is still running.
        rows = self._db.run(f"SELECT {', '.join(_COLUMNS)} FROM documents WHERE {condition}", values)
        return [_record(row) for row in rows]


def _record(row: sqlite3.Row) -> Record:
    values: dict[str, Any] = dict(row) | {
        column: os.fsdecode(row[column]) for column in _NAMES if row[column] is not None
    }
    values |= {"state": State(row["state"]), "published": bool(row["published"])}
    return Record(**values)
