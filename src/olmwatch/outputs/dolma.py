"""name.json: a Dolma document with every field of olmOCR's (Allen Institute for AI), and some of our own."""

import hashlib
import itertools
import json
import time
from dataclasses import asdict
from typing import Any

from olmocr.version import VERSION as OLMOCR_VERSION

from olmwatch import names
from olmwatch.model import Flag, Reading
from olmwatch.version import __version__


def render(reading: Reading) -> bytes:
    return json.dumps(document(reading), ensure_ascii=False).encode() + b"\n"  # One line, so that `cat` makes JSONL.


def document(reading: Reading) -> dict[str, Any]:
    pages, texts = reading.pages.values(), reading.page_texts()
    text = "".join(texts)
    spans = itertools.pairwise(itertools.accumulate(map(len, texts), initial=0))
    day = time.strftime("%Y-%m-%d", time.localtime(reading.arrived))
    return {
        "id": hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest(),
        "text": text,
        "source": "olmocr" if reading.engine == "olmocr" else "olmwatch",
        "added": day,
        "created": day,
        "metadata": {
            "Source-File": names.as_unicode(reading.source),
            "olmocr-version": OLMOCR_VERSION,
            "pdf-total-pages": len(pages),
            "total-input-tokens": sum(page.input_tokens for page in pages),
            "total-output-tokens": sum(page.output_tokens for page in pages),
            "total-fallback-pages": sum(Flag.FALLBACK in page.flags for page in pages),
            "olmwatch-version": __version__,
            "source-sha256": reading.sha256,
            "engine": reading.engine,
            "model": next((page.model for page in pages if page.engine == reading.engine), None),
            "page-engines": [page.engine for page in pages],
            "page-rotations": [page.rotation for page in pages],
            "page-checks": [page.checked_against for page in pages],
            "page-disputes": [[asdict(dispute) for dispute in page.disputes] for page in pages],
        },
        "attributes": {
            "pdf_page_numbers": [
                [start, end, number] for number, (start, end) in zip(reading.pages, spans, strict=True)
            ],
            "primary_language": [page.language for page in pages],
            "is_rotation_valid": [Flag.ROTATION_UNSURE not in page.flags for page in pages],
            "rotation_correction": [page.rotation_wanted for page in pages],
            "is_table": [page.is_table for page in pages],
            "is_diagram": [page.is_diagram for page in pages],
            "page_flags": [[flag.value for flag in page.flags] for page in pages],
        },
    }
