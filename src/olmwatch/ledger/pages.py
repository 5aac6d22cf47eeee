"""Page results by content, so that resuming a document and meeting its twin are the same thing."""

import time

from pydantic import TypeAdapter

from olmwatch.ledger.database import Database
from olmwatch.model import PageResult

_RESULT = TypeAdapter(PageResult)
FINISHED = "finished"  # In place of a recipe: the page as one document got it, if that is not as it was read.


class Pages:
    def __init__(self, database: Database) -> None:
        self._db = database

    def put(self, sha256: str, recipe: str, number: int, result: PageResult, token: str) -> None:
        stored = _RESULT.dump_json(result, exclude_defaults=True).decode()
        only_for = None if result.reusable and recipe != FINISHED else token
        self._db.run(
            "INSERT INTO pages VALUES (?, ?, ?, ?, ?, ?)", [sha256, recipe, number, only_for, time.time(), stored]
        )

    def forget_finished(self, token: str) -> None:
        self._db.run("DELETE FROM pages WHERE only_for = ? AND recipe = ?", [token, FINISHED])

    def get(self, sha256: str, recipe: str, token: str) -> dict[int, PageResult]:
        """What this document may use. Its own results win, so that a repeated delivery is the same; then the latest."""
        rows = self._db.run(
            "SELECT number, result FROM pages WHERE sha256 = ? AND recipe = ? AND (only_for IS NULL OR only_for = ?) "
            "ORDER BY only_for IS NOT NULL, read_at",
            [sha256, recipe, token],
        )
        return {number: _RESULT.validate_json(result) for number, result in rows}

    def prune(self, before: float, most: int) -> int:
        """Erase old text, unless an unfinished document needs it."""
        needed = "SELECT sha256 FROM documents WHERE state IN ('reading', 'delivering') AND sha256 IS NOT NULL"
        old = f"SELECT rowid FROM pages WHERE read_at < ? AND sha256 NOT IN ({needed}) LIMIT ?"
        return len(self._db.run(f"DELETE FROM pages WHERE rowid IN ({old}) RETURNING 1", [before, most]))
