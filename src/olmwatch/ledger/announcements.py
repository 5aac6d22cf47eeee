"""Webhook calls that have not been answered yet."""

from typing import NamedTuple

from olmwatch.ledger.database import Database


class Announcement(NamedTuple):
    token: str
    body: bytes
    made: float
    tries: int


class Announcements:
    def __init__(self, database: Database) -> None:
        self._db = database

    def __len__(self) -> int:
        return int(self._db.run("SELECT count(*) FROM announcements")[0][0])

    def add(self, token: str, body: bytes, now: float) -> None:
        self._db.run("INSERT OR IGNORE INTO announcements VALUES (?, ?, ?, 0, ?)", [token, body, now, now])

    def due(self, now: float, most: int) -> list[Announcement]:
        rows = self._db.run(
            "SELECT token, body, made, tries FROM announcements WHERE due <= ? ORDER BY due LIMIT ?", [now, most]
        )
        return [Announcement(*row) for row in rows]

    def postpone(self, token: str, until: float) -> None:
        self._db.run("UPDATE announcements SET tries = tries + 1, due = ? WHERE token = ?", [until, token])

    def hurry(self, now: float) -> None:
        """The receiver is back, or may be."""
        self._db.run("UPDATE announcements SET due = ? WHERE due > ?", [now, now])

    def remove(self, token: str) -> None:
        self._db.run("DELETE FROM announcements WHERE token = ?", [token])
