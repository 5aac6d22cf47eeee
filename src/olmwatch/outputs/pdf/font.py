"""A font that shows nothing, and has a code for every character that a document needs."""

import struct

from pikepdf import Array, Dictionary, Name, Object, Pdf

EM = 1000
WIDTH, ASCENT, DESCENT = 500, 800, -200  # Of every glyph.

_NAME = Name("/OlmwatchInvisible")
_MOST_CODES = 0xFFFE
_MOST_IN_A_BLOCK = 100  # A CMap's own limit.


class Font:
    """Write text with `encode`, and then `finish` it."""

    def __init__(self, pdf: Pdf) -> None:
        self._pdf = pdf
        self._codes = {"\ufffd": "0001"}
        self.object: Object = pdf.make_indirect(
            Dictionary(Type=Name.Font, Subtype=Name.Type0, BaseFont=_NAME, Encoding=Name("/Identity-H"))
        )

    def encode(self, text: str) -> str:
        """As a string of a content stream."""
        return f"<{''.join([self._codes.get(character) or self._add(character) for character in text])}>"

    def _add(self, character: str) -> str:
        if len(self._codes) == _MOST_CODES:
            return self._codes["\ufffd"]
        return self._codes.setdefault(character, f"{len(self._codes) + 1:04X}")

    def finish(self) -> None:
        pdf, program = self._pdf, _truetype()
        descriptor = Dictionary(
            Type=Name.FontDescriptor,
            FontName=_NAME,
            Flags=4,  # Symbolic: not the standard Latin characters.
            FontBBox=[0, DESCENT, WIDTH, ASCENT],
            ItalicAngle=0,
            Ascent=ASCENT,
            Descent=DESCENT,
            CapHeight=ASCENT,
            StemV=80,
            FontFile2=pdf.make_stream(program, Length1=len(program)),
        )
        glyphs = Dictionary(
            Type=Name.Font,
            Subtype=Name.CIDFontType2,
            BaseFont=_NAME,
            CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
            FontDescriptor=pdf.make_indirect(descriptor),
            DW=WIDTH,
            CIDToGIDMap=pdf.make_stream(b"\0\0" + b"\0\1" * len(self._codes)),
        )
        self.object.DescendantFonts = Array([pdf.make_indirect(glyphs)])
        self.object.ToUnicode = pdf.make_stream(self._to_unicode())

    def _to_unicode(self) -> bytes:
        pairs = [f"<{code}> <{character.encode('utf-16-be').hex().upper()}>" for character, code in self._codes.items()]
        lines = [
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap",
            "/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def",
            "/CMapName /Adobe-Identity-UCS def /CMapType 2 def",
            "1 begincodespacerange <0000> <FFFF> endcodespacerange",
        ]
        for start in range(0, len(pairs), _MOST_IN_A_BLOCK):
            block = pairs[start : start + _MOST_IN_A_BLOCK]
            lines += [f"{len(block)} beginbfchar", *block, "endbfchar"]
        return "\n".join([*lines, "endcmap CMapName currentdict /CMap defineresource pop end end\n"]).encode()


def _truetype() -> bytes:
    """An empty glyph 0, and a glyph 1 whose outline is one diagonal of its box.

    That encloses nothing, but gives the glyph a size, without which pdfium drops text or highlights none of it.
    """
    box = (0, DESCENT, WIDTH, ASCENT)
    # One contour, which ends at point 1; no instructions; two points on the curve; their steps across, and up.
    glyph = struct.pack(">h4hHH2B2h2h", 1, *box, 1, 0, 1, 1, 0, WIDTH, DESCENT, ASCENT - DESCENT)
    version = 0x10000
    tables = {
        b"cmap": struct.pack(">2H2HI7H5H", 0, 1, 3, 1, 12, 4, 24, 0, 2, 2, 0, 0, 0xFFFF, 0, 0xFFFF, 1, 0),  # Empty.
        b"glyf": glyph,
        b"head": struct.pack(">4I2H2q4h2H3h", version, version, 0, 0x5F0F3CF5, 3, EM, 0, 0, *box, 0, 8, 2, 0, 0),
        b"hhea": struct.pack(">I3hH6h10xH", version, ASCENT, DESCENT, 0, WIDTH, 0, 0, WIDTH, 1, 0, 0, 2),
        b"hmtx": struct.pack(">HhHh", WIDTH, 0, WIDTH, 0),
        b"loca": struct.pack(">3H", 0, 0, len(glyph) // 2),
        b"maxp": struct.pack(">I6H16x", version, 2, 2, 1, 0, 0, 1),
        b"post": struct.pack(">I28x", 3 * version),
    }
    font = bytearray(struct.pack(">I4H", version, len(tables), 128, 3, 0))  # The last three follow from eight tables.
    body, offsets = b"", {}
    for tag, table in tables.items():
        offsets[tag], padded = 12 + 16 * len(tables) + len(body), table + bytes(-len(table) % 4)
        font += struct.pack(">4s3I", tag, _checksum(padded), offsets[tag], len(table))
        body += padded
    font += body
    struct.pack_into(">I", font, offsets[b"head"] + 8, (0xB1B0AFBA - _checksum(font)) % (1 << 32))
    return bytes(font)


def _checksum(data: bytes | bytearray) -> int:
    total: int = sum(struct.unpack(f">{len(data) // 4}I", data))
    return total % (1 << 32)
