"""File to PDF to pixels. Whatever decodes a user's file runs in the worker pool."""
