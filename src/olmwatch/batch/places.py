"""Which Storage a location is on."""

import re

from olmwatch.batch.local import LocalStorage
from olmwatch.batch.storage import Storage
from olmwatch.errors import SettingsError


class Places:
    def __init__(self, local: LocalStorage) -> None:
        self._local = local

    def of(self, location: str) -> Storage:
        if scheme := re.match(r"([a-z][a-z0-9+]*)://", location):
            raise SettingsError(f"{location}: {scheme[1]}:// is not supported. Name a file or a folder")
        return self._local
