"""Pages and readings made by hand, and what other programs find in a PDF."""

import cmath
import html
import io
import math
import re
import subprocess

import pikepdf
import pypdfium2 as pdfium
from pikepdf import Dictionary, Name

from olmwatch.model import PageResult, Point, PrintedLine
from tests.support.programs import require

WIDTH, HEIGHT = 600, 800
LETTER, TALL = 6, 14  # Points.
INK = b"0 g 60 690 200 10 re f\n"


def line(text, left, top, *, degrees=0, size=(WIDTH, HEIGHT), **fields):
    """In points from the top left of the page as it is shown, turned clockwise about its own top left corner."""
    turn, corner = cmath.rect(1, math.radians(degrees)), complex(left, top)
    corners = [corner + turn * step for step in (TALL * 1j, LETTER * len(text) + TALL * 1j, 0)]
    edges = tuple(round(1000 * edge / len(text)) for word in re.finditer(r"\S+", text) for edge in word.span())
    points = (Point(each.real / size[0], each.imag / size[1]) for each in corners)
    return PrintedLine(text, *points, **{"edges": edges} | fields)


def lines(*texts, top=100):
    return [line(text, 60, top + 20 * number) for number, text in enumerate(texts)]


def middles(printed, size=(WIDTH, HEIGHT)):
    """Of each of its words, in points."""
    origin, end, top = (
        complex(point.x * size[0], point.y * size[1])
        for point in (printed.bottom_left, printed.bottom_right, printed.top_left)
    )
    spans = zip(printed.text.split(), printed.edges[::2], printed.edges[1::2], strict=True)
    return {word: origin + (end - origin) * (a + b) / 2000 + (top - origin) / 2 for word, a, b in spans}


def seen(printed, **fields):
    """As the embedded engine reads it."""
    return PageResult("\n".join(each.text for each in printed), "cpu", lines=tuple(printed), **fields)


def said(text, printed=(), **fields):
    """As a model reads it."""
    return PageResult(text, "olmocr", lines=tuple(printed), **fields)


def typeset(*texts, top=100, mode=0):
    """Real text, where `lines` would have it."""
    shows = (
        f"BT {mode} Tr /F 10 Tf 60 {HEIGHT - top - 20 * n - 10} Td ({text}) Tj ET\n" for n, text in enumerate(texts)
    )
    return f"q {''.join(shows)} Q\n".encode()


def document(*contents, **page):
    """A page for each content. They inherit their resources."""
    pdf = pikepdf.new()
    courier = Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Courier)
    for content in contents or [INK]:
        added = pdf.add_blank_page(page_size=(WIDTH, HEIGHT)).obj
        added.Contents = pdf.make_stream(content)
        del added.Resources
        for key, value in page.items():
            added[f"/{key}"] = value
    pdf.Root.Pages.Resources = pdf.make_indirect(Dictionary(Font=Dictionary(F=courier)))
    return pdf


def saved(pdf, **options):
    pdf.save(file := io.BytesIO(), **options)
    return file.getvalue()


def poppler(path, *flags):
    command = [require("pdftotext"), "-cropbox", *flags, path, "-"]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def found(path, *flags):
    """What pdftotext finds, on one line, without its marks of direction."""
    return " ".join(re.sub("[\u202a-\u202e]", " ", poppler(path, *flags)).split())


def places(path):
    """The middle of each word that `pdftotext -bbox` finds."""
    words = re.findall(r'xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)</word>', poppler(path, "-bbox"))
    return {html.unescape(w): complex(float(a) + float(c), float(b) + float(d)) / 2 for a, b, c, d, w in words}


def found_by_pdfium(path):
    with pdfium.PdfDocument(path) as pdf:
        return " ".join(word for page in pdf for word in page.get_textpage().get_text_range().split())


def pixels(pdf):
    with pdfium.PdfDocument(pdf) as opened:
        return [page.render(0.5).to_pil().tobytes() for page in opened]


def check(path, password=""):
    command = [require("qpdf"), f"--password={password}", "--check", path]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
