"""The formats, one module each, and the folder that they are delivered to."""
