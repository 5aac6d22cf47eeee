"""What has been done, in SQLite. The only place with SQL."""

from olmwatch.ledger.database import Database
from olmwatch.ledger.documents import Documents, Record
from olmwatch.ledger.inboxes import Inboxes, InboxRecord, KeptFiles
from olmwatch.ledger.pages import Pages

__all__ = ["Database", "InboxRecord", "KeptFiles", "Ledger", "Record"]


class Ledger:
    """Used from the event loop only. Writes take microseconds, and raise Outage if the disk is full."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.documents = Documents(database)
        self.pages = Pages(database)
        self.inboxes = Inboxes(database)

    def kept(self, door: str) -> KeptFiles:
        return KeptFiles(self.database, door)
