"""What two readings of a page have in common: letters and digits, without markup, case, accents or spaces."""

import html
import re
import unicodedata
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

Span = tuple[int, int]

WIDE = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese and Japanese, where a character is a word.
_WORD = re.compile(rf"[{WIDE}]|[^\s{WIDE}]+")

# Every part has a bound or stops at its own opening mark, so that a model's loop costs no more than its length.
_MARKUP = re.compile(
    r"(?=[!\\$<\]&])(?:"
    r"!\[(?P<figure>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?P<target>[^()]*)\)"
    r"|(?P<formula>\\\((?:(?!\\\().){1,2000}?\\\)|\\\[(?:(?!\\\[).){1,9000}?\\\]|\$\$[^$]+\$\$"
    r"|(?<!\\)\$(?![\s\d.,]*\s)[^$\n<|]+(?<!\s)\$(?!\d))"
    r"|<!--[^<>]*-->"
    r"|</?(?P<tag>[a-z][a-z1-6]{0,9})(?:\s+[\w-]+=[^<>]*)?\s*/?>"
    r"|\]\([^()\s]*\)"
    r"|(?P<entity>&#?\w{1,8};))",
    re.DOTALL,
)
_COMMAND = re.compile(r"\\(?:begin|end)\{\w+\*?\}(?:\{[lcr| ]+\})?|\\([a-zA-Z]+)")
_SPELT_OUT = re.compile(r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|lim|min|max|sup|inf|det|dim|arg|mod")
_INLINE_TAGS = {"a", "b", "i", "u", "em", "strong", "del", "span"}
_ROW = re.compile(r"^.*\|.*$", re.MULTILINE)
_ALIKE = str.maketrans("يىكıς", "ییکiσ")  # noqa: RUF001


class Plain(NamedTuple):
    """A model's text without its markup."""

    text: str  # The cells of a table's row are on one line, with bars between them.
    formulas: list[Span]  # Where in `text` they are, reduced to what a text layer would have of them.
    figures: list[tuple[str, str]]  # The description and the target of each. They are not in `text`.

    @property
    def rows(self) -> list[Span]:
        return [found.span() for found in _ROW.finditer(self.text)] if "|" in self.text else []


def plain(markdown: str) -> Plain:
    """Marks such as # and * stay, since they have no key. No parser is used: it would cost more than the check."""
    pieces, formulas, figures = [], [], []
    done = length = 0
    for found in _MARKUP.finditer(markdown):
        before, shown = markdown[done : found.start()], _shown(found)
        pieces += [before, shown]
        done, length = found.end(), length + len(before) + len(shown)
        if found["formula"]:
            formulas.append((length - len(shown), length))
        elif found["figure"] is not None:
            figures.append((found["figure"], found["target"]))
    return Plain("".join(pieces) + markdown[done:], formulas, figures)


def _shown(found: re.Match[str]) -> str:
    if found["formula"]:
        bare = _COMMAND.sub(lambda command: command[1] if _SPELT_OUT.fullmatch(command[1] or "") else " ", found[0])
        return " ".join(re.sub(r"\\[,;!()\[\]]|[\\${}|]", " ", bare.replace("{,}", ",")).split())
    if found["entity"]:
        return html.unescape(found[0])
    if found["tag"] in ("td", "th"):
        return " " if found[0].startswith("</") else "| "
    return "\n" if found["tag"] == "tr" else "" if found["tag"] in _INLINE_TAGS else " "


class _Keys(dict[int, str]):
    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", chr(code)).casefold().translate(_ALIKE)
        # Modifier letters are accents that stand alone, and the stroke that stretches an Arabic word.
        kept = [part for part in parts if part.isalnum() and unicodedata.category(part) != "Lm"]
        self[code] = "".join(str(unicodedata.decimal(part, part)) for part in kept)
        return self[code]


_KEYS = _Keys()


def key(text: str) -> str:
    """What stays the same however the text is set: "Ofﬁ-ce," and "office" have one key."""
    return text.translate(_KEYS)


def words(text: str) -> list[str]:
    """The words of a plain text as they are written, but for those without a key."""
    return [word for word in _WORD.findall(text) if key(word)]


class Letters:
    """A text and its key, with the way from a place in one to the same place in the other."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.key = key(text)

    @cached_property
    def _before(self) -> list[int]:
        return list(accumulate(map(len, map(_KEYS.__getitem__, map(ord, self.text))), initial=0))

    def in_key(self, start: int, end: int) -> Span:
        return self._before[start], self._before[end]

    def in_text(self, start: int, end: int) -> Span:
        return bisect_right(self._before, start) - 1, bisect_left(self._before, end)

    def quote(self, start: int, end: int, reach: int = 0) -> str:
        """That part of the text on one line, with up to `reach` more characters on each side, in whole words."""
        before, after = self.text[max(0, start - reach - 15) : start], self.text[end : end + reach + 15]
        head = re.search(rf"(?<!\S)(?=.{{0,{reach}}}\Z)|(?<!\S)\S+\Z|.{{0,{reach}}}\Z", before, re.DOTALL)
        tail = re.match(rf".{{0,{reach}}}(?!\S)|\S*", after, re.DOTALL)
        assert head and tail
        quoted = before[head.start() :] + self.text[start:end] + tail[0]
        return "".join(filter(str.isprintable, " ".join(quoted.split()))).strip("| ")
