"""HTTP: the API, the status page, health and metrics."""
