"""Joining a line to the next, with the page's own words as the only dictionary."""

import re
from collections.abc import Iterable, Set

from olmwatch.engines.cpu.lines import is_wide

SOFT_HYPHEN = "\N{SOFT HYPHEN}"
DASHES = ("\N{EM DASH}", "\N{EN DASH}")
CONJUNCTIONS = frozenset({"and", "or", "und", "oder", "bzw", "sowie", "och", "og"})  # "pre- and post-war"
ALWAYS_HYPHENATED = frozenset({"self", "well", "non", "half"})

_WORD = re.compile(r"\w+(?:-\w+)*")
_REST_OF_ADDRESS = re.compile(r"\S+[./]\w")


def words_of(lines: Iterable[str]) -> frozenset[str]:
    """The words that are surely whole: all but the two pieces of each that a line's end may have broken."""
    words: set[str] = set()
    broken = False
    for line in lines:
        found = _WORD.findall(line.casefold())
        start, broken = int(broken), line.endswith(("-", SOFT_HYPHEN))
        words.update(found[start : len(found) - broken])
    return frozenset(words)


def join_wrapped(text: str, line: str, words: Set[str]) -> str:
    last = text.rsplit(maxsplit=1)[-1]
    if last.endswith(SOFT_HYPHEN):
        return text[:-1] + line
    if is_wide(last[-1]) and is_wide(line[0]):
        return text + line
    if "://" in last and (last.endswith("-") or (last.endswith("/") and _REST_OF_ADDRESS.match(line))):
        return text + line
    if len(last) < 2 or not last.endswith(("-", *DASHES)):
        return f"{text} {line}"
    heads, tail = _WORD.findall(last), _WORD.match(line)
    if not heads or not tail or last.endswith(DASHES):
        return text + line
    if tail[0] in CONJUNCTIONS and (heads[-1] + tail[0]).casefold() not in words:
        return f"{text} {line}"
    return (text if _is_compound(heads[-1], tail[0], words) else text[:-1]) + line


def _is_compound(head: str, tail: str, words: Set[str]) -> bool:
    """Whether the hyphen would be there in the middle of a line too."""
    if f"{head}{tail}".casefold() in words:
        return False
    if f"{head}-{tail}".casefold() in words or "-" in head or head.casefold() in ALWAYS_HYPHENATED:
        return True
    if not (head[-1].isalpha() and tail[0].isalpha()) or head[1:].isupper() != tail[0].isupper():
        return True
    return all(len(part) > 3 and part.casefold() in words for part in (head, tail))
