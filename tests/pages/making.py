"""Small files of every kind, and ways to look at what comes back."""

import io
import tarfile
import zipfile

import numpy as np
import pikepdf
import pillow_heif
from PIL import Image, ImageDraw

pillow_heif.register_heif_opener()

PICTURE_FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "JPEG2000", "HEIF", "AVIF"]


def card(size=(120, 160)):
    """White, with a black block in the top left quarter only: every turn and flip of it looks different."""
    picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).rectangle((0, 0, size[0] // 2, size[1] // 2), "black")
    return picture


def noise(size=(48, 48)):
    return Image.fromarray(np.random.default_rng(0).integers(1, 256, (size[1], size[0], 3), np.uint8))


def difference(one, other):
    """The mean difference in grey levels, whatever the sizes."""
    one, other = (np.asarray(picture.convert("RGB").resize((40, 40)), float) for picture in (one, other))
    return np.abs(one - other).mean()


def looks_like(one, other):
    return abs(one.width / one.height / (other.width / other.height) - 1) < 0.03 and difference(one, other) < 8


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def decoded(png):
    return Image.open(io.BytesIO(png)).convert("RGB")


def tiff(frames, **options):
    return encoded(frames[0], "TIFF", save_all=True, append_images=frames[1:], **options)


def words(text, x=72, y=700, size=24):
    return f"BT /F1 {size} Tf {x} {y} Td ({text}) Tj ET "


def document(*contents, size=(612, 792)):
    made = pikepdf.new()
    font = pikepdf.Dictionary(Type=pikepdf.Name.Font, Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Helvetica)
    for content in contents:
        page = made.add_blank_page(page_size=size)
        page.Contents = made.make_stream(content.encode("latin-1"))
        page.Resources = pikepdf.Dictionary(Font=pikepdf.Dictionary(F1=font))
    return made


def saved(made, **options):
    file = io.BytesIO()
    made.save(file, **options)
    return file.getvalue()


def pdf(*texts, **options):
    return saved(document(*map(words, texts or ["Invoice"])), **options)


def with_update(original):
    """The PDF with an incremental update, as a signature or a note adds."""
    with pikepdf.open(io.BytesIO(original)) as opened:
        size, root = int(opened.trailer.Size), opened.Root.objgen[0]
    previous = int(original.split()[-2])
    body = original + b"%d 0 obj\n<< /Title (Signed) >>\nendobj\n" % size
    index = b"xref\n%d 1\n%010d 00000 n \n" % (size, len(original))
    trailer = b"trailer\n<< /Size %d /Root %d 0 R /Info %d 0 R /Prev %d >>\n" % (size + 1, root, size, previous)
    return body + index + trailer + b"startxref\n%d\n%%%%EOF\n" % len(body)


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members, compression=""):
    """A member is bytes, or a tar type such as tarfile.SYMTYPE in a list."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, list):
                info.type, info.linkname = content[0], "a.pdf"
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return file.getvalue()
