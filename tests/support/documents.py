"""Documents whose pages say which they are, so that the test server can answer for each without being a model.

The middle of every page is a grid of squares that spells the document's number, the page's (from 1) and a checksum.
The checksum holds in only one of the four orientations.
"""

import functools
import io
import zlib

WIDTH, HEIGHT = 612, 792  # Letter, in points. Other positions are in points from the page's centre, with y upwards.
GRID, CELL, SQUARE = 8, 36, 30
DOCUMENT_BITS, PAGE_BITS = 21, 16
CHECK_BITS = GRID * GRID - DOCUMENT_BITS - PAGE_BITS
WORDS_LEFT, WORDS_BASELINE, WORDS_SIZE = -240, 220, 18
CLOCKWISE = {0: "1 0 0 1", 90: "0 -1 1 0", 180: "-1 0 0 -1", 270: "0 1 -1 0"}
CELLS = [((n % GRID - (GRID - 1) / 2) * CELL, ((GRID - 1) / 2 - n // GRID) * CELL) for n in range(GRID * GRID)]


def model_text(document, page):
    return f"Model text of document {document} page {page}."


def printed_text(document, page):
    return f"Printed words of document {document} page {page}"


def pdf_bytes(document, pages=1, *, rotate=0, blank=(), text_layer=True, lines=()):
    """A PDF whose pages are upright once turned `rotate` degrees counter-clockwise.

    Without a text layer, the printed words are a picture. `lines` take their place: (points above the centre, text).
    """
    kids = " ".join(f"{2 + 2 * page} 0 R" for page in range(1, pages + 1))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {pages}/Kids[{kids}]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for page in range(1, pages + 1):
        content = b"" if page in blank else _page_content(document, page, rotate, text_layer, lines)
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {WIDTH} {HEIGHT}]"
            f"/Resources<</Font<</F 3 0 R>>>>/Contents {3 + 2 * page} 0 R>>".encode(),
            b"<</Length %d>>\nstream\n%s\nendstream" % (len(content), content),
        ]
    # The comment keeps blank documents from being duplicates of each other.
    return _assemble(b"%%PDF-1.4\n%% document %d\n" % document, objects)


def picture_bytes(document, format="PNG"):  # noqa: A002
    """Page 1 of the document, as a picture."""
    from PIL import Image, ImageDraw

    picture = Image.new("L", (WIDTH * 2, HEIGHT * 2), "white")
    draw = ImageDraw.Draw(picture)
    for x, y in _squares(document, 1):
        x, y = WIDTH + 2 * x, HEIGHT - 2 * y  # noqa: PLW2901
        draw.rectangle((x - SQUARE, y - SQUARE, x + SQUARE, y + SQUARE), fill="black")
    origin = (WIDTH + 2 * WORDS_LEFT, HEIGHT - 2 * WORDS_BASELINE)
    draw.text(origin, printed_text(document, 1), font=_font(2 * WORDS_SIZE), anchor="ls", fill="black")
    return _saved(picture, format, dpi=144)


def scan_bytes(lines, format="PDF"):  # noqa: A002
    """A picture of one page of real text, with no text layer: up to 30 lines of about 70 ASCII characters."""
    from PIL import Image, ImageDraw

    picture = Image.new("L", (1275, 1650), "white")
    draw = ImageDraw.Draw(picture)
    for number, line in enumerate(lines):
        draw.text((110, 120 + 48 * number), line, font=_font(30), fill="black")
    return _saved(picture, format, dpi=150)


def scanned(pdf):
    """A picture of a PDF's first page, as a PDF."""
    import pypdfium2

    with pypdfium2.PdfDocument(pdf) as document:
        return _saved(document[0].render(scale=2, grayscale=True).to_pil(), "PDF", dpi=144)


def identify(png):
    """(document, page, degrees counter-clockwise that make it upright), or None if this is not one of our pages."""
    from PIL import Image

    with Image.open(io.BytesIO(png)) as picture:
        half = min(picture.size) / WIDTH * GRID * CELL / 2
        x, y = picture.width / 2, picture.height / 2
        grid = picture.resize((GRID, GRID), Image.Resampling.NEAREST, (x - half, y - half, x + half, y + half))
    for correction in CLOCKWISE:
        code = sum((shade < 128) << bit for bit, shade in enumerate(grid.convert("L").rotate(correction).tobytes()))
        document, page = divmod(code >> CHECK_BITS, 1 << PAGE_BITS)
        if code == _code(document, page):
            return document, page, correction
    return None


def _code(document, page):
    if not (0 <= document < 1 << DOCUMENT_BITS and 0 <= page < 1 << PAGE_BITS):
        raise ValueError(f"document {document} page {page} does not fit in the pattern")
    name = document << PAGE_BITS | page
    return name << CHECK_BITS | zlib.crc32(name.to_bytes(8)) % (1 << CHECK_BITS)


def _squares(document, page):
    code = _code(document, page)
    return [centre for bit, centre in enumerate(CELLS) if code >> bit & 1]


def _page_content(document, page, rotate, text_layer, lines):
    squares = "".join(f"{x - SQUARE / 2} {y - SQUARE / 2} {SQUARE} {SQUARE} re\n" for x, y in _squares(document, page))
    words = printed_text(document, page)
    drawn = f"BT /F {WORDS_SIZE} Tf {WORDS_LEFT} {WORDS_BASELINE} Td ({words}) Tj ET" if text_layer else _inked(words)
    drawn = "".join(f"BT /F 11 Tf {WORDS_LEFT} {y} Td ({text}) Tj ET\n" for y, text in lines) or drawn
    return f"{CLOCKWISE[rotate % 360]} {WIDTH // 2} {HEIGHT // 2} cm\n{squares}f\n{drawn}".encode()


def _inked(words):
    """PDF operators that show the words as an inline picture."""
    from PIL import Image, ImageDraw

    width, height, scale = -2 * WORDS_LEFT, 2 * WORDS_SIZE, 3
    strip = Image.new("1", (width * scale, height * scale), 1)
    ImageDraw.Draw(strip).text((0, strip.height / 2), words, font=_font(WORDS_SIZE * scale), anchor="ls", fill=0)
    return (
        f"{width} 0 0 {height} {WORDS_LEFT} {WORDS_BASELINE - WORDS_SIZE} cm\n"
        f"BI /W {strip.width} /H {strip.height} /BPC 1 /CS /G /F [/AHx /Fl] ID\n"
        f"{zlib.compress(strip.tobytes()).hex()}>\nEI"
    )


def _assemble(header, objects):
    pdf, table = bytearray(header), bytearray(b"0000000000 65535 f \n")
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(pdf)
        pdf += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    pdf += b"xref\n0 %d\n%strailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (size, table, size, len(pdf))
    return bytes(pdf)


@functools.cache
def _font(size):
    from PIL import ImageFont

    return ImageFont.load_default(size)  # Pillow carries this one inside itself.


def _saved(picture, kind, dpi):
    undated = {"creationDate": None, "modDate": None} if kind.upper() == "PDF" else {}
    buffer = io.BytesIO()
    picture.save(buffer, kind, dpi=(dpi, dpi), **undated)
    return buffer.getvalue()
