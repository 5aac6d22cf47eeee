"""One inbox's trees and rules: what its watcher and each of its originals work with."""

from olmwatch.disk.folder import Access
from olmwatch.disk.identity import Identities
from olmwatch.disk.tree import Tree
from olmwatch.intake.ignore import Ignore
from olmwatch.intake.kept import Kept
from olmwatch.ledger import KeptFiles
from olmwatch.settings import InboxSettings, layout


class Premises:
    def __init__(self, rules: InboxSettings, identities: Identities, kept: KeptFiles) -> None:
        access = Access(rules.mode, rules.group)
        self.rules = rules
        self.trees = {
            role: Tree(role, path, identities, access, read_only=role == "inbox" and rules.originals == "keep")
            for role, path in layout.trees(rules).items()
        }
        self.inbox = self.trees["inbox"]
        self.failed = self.trees["failed"]
        self.ignore = Ignore(rules.ignore)
        self.kept = Kept(kept)

    def shelf(self, failed: bool) -> Tree | None:
        """Where an original goes, if anywhere."""
        return self.failed if failed else self.trees.get("done")
