"""Drop a scan into a folder; its text appears in another."""
