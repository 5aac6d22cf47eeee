"""The one way from a document to its results, whichever door it came in by. Start reading at `life`."""
