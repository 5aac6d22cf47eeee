"""What can be set (`schema`), and where the values come from (`load`)."""

from olmwatch.settings.schema import (
    CpuSettings,
    InboxSettings,
    Limits,
    LogSettings,
    OlmocrSettings,
    ServerSettings,
    Settings,
)

__all__ = ["CpuSettings", "InboxSettings", "Limits", "LogSettings", "OlmocrSettings", "ServerSettings", "Settings"]
