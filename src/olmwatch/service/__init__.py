"""The long-running commands: their lifecycle, and what they tell systemd, Prometheus and people."""
