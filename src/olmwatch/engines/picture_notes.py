"""The line that stands in a page's text for each block that is a picture, in the order of the blocks."""

import re

LABELS = {"picture", "figure", "diagram", "complex"}
NOTE = re.compile(r"^<!--[ ]picture(?::[ ](?P<kind>[\w ]+))?[ ]-->$", re.MULTILINE)


def note(kind: str = "") -> str:
    return f"<!-- picture: {kind} -->" if kind else "<!-- picture -->"
