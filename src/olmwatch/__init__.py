"""Drop a scan into a folder; its text appears in another."""

__version__ = "0.1.0"
