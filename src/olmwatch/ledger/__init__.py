"""What has been done, in SQLite. The only place with SQL."""

import asyncio
import time

from olmwatch.ledger.announcements import Announcements
from olmwatch.ledger.database import Database
from olmwatch.ledger.documents import Documents, Record
from olmwatch.ledger.inboxes import Inboxes, InboxRecord, KeptFiles
from olmwatch.ledger.pages import Pages

__all__ = ["DAY", "Database", "InboxRecord", "KeptFiles", "Ledger", "Record"]

DAY = 86400
ROWS_AT_ONCE = 200  # So that pruning never holds the loop for long.


class Ledger:
    """Used from the event loop only. Writes take microseconds, and raise Outage if the disk is full."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.documents = Documents(database)
        self.pages = Pages(database)
        self.announcements = Announcements(database)
        self.inboxes = Inboxes(database)

    def kept(self, door: str) -> KeptFiles:
        return KeptFiles(self.database, door)

    async def prune(self, text_days: float, history_days: float) -> None:
        pruned = 0
        for table, days in ((self.pages, text_days), (self.documents, history_days)):
            while rows := table.prune(time.time() - days * DAY, ROWS_AT_ONCE):
                pruned += rows
                await asyncio.sleep(0.01)
        if pruned:
            self.database.shrink()
