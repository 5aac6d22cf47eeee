"""Trees of files, written and read back in one line."""

import io
import zipfile

from tests.support.daemon import files


def plant(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def texts(folder):
    """The Markdown below a folder, by relative name."""
    return {name: (folder / name).read_text() for name in files(folder) if name.endswith(".md")}


def zip_bytes(contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()
