"""Holding a model's text against a second reading of the page. Checks only flag: they change no text."""
