"""Names of every kind, through the whole service."""

import json
import os
import re
import unicodedata

from olmwatch import names
from tests.support.daemon import files
from tests.support.documents import pdf_bytes, picture_bytes
from tests.support.inboxes import put, texts, whole_text, why

LATIN_1 = os.fsdecode(b"caf\xe9")
AWKWARD = [
    "two\nlines",
    'it\'s "quoted"',
    "$(touch gotcha) `touch gotcha`",
    "-rf",
    "\x1b[2J\x9b\u202etxt",
    "[bold red]{0}<red>%s\\",
    " spaces ",
    "請求書 🧾",
    LATIN_1,
]
NOT_A_DOCUMENT = b"Dear Sir or Madam,\n" * 9


def is_plain_text(output):
    return not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ufffd]|^lines", output, re.MULTILINE)


def test_any_name_is_delivered_under_that_name_and_stays_text(watch, server, tmp_path):
    daemon = watch("--server", server.url)
    stems = {f"{stem}.pdf": stem for stem in AWKWARD} | {
        "UPPER.PDF": "UPPER",
        "no extension": "no extension",
        "really a PDF.jpg": "really a PDF",
        "letter of 24.12.2025": "letter of 24.12.2025",
        f"{LATIN_1}/-\n/a.pdf": f"{LATIN_1}/-\n/a",
        f"{'f' * 255}/a.pdf": f"{'f' * 255}/a",
    }
    for number, name in enumerate(stems):
        daemon.drop(name, pdf_bytes(number))
    daemon.drop("really a PNG.pdf", picture_bytes(99))
    for stem in AWKWARD:
        daemon.drop(f"{stem}.txt", NOT_A_DOCUMENT)
    daemon.until_drained()

    expected = {stem: whole_text(number) for number, stem in enumerate(stems.values())}
    assert texts(daemon.outbox) == expected | {"really a PNG": whole_text(99)}
    assert files(daemon.done) == sorted([*stems, "really a PNG.pdf"])
    assert daemon.dolma(LATIN_1)["metadata"]["Source-File"].endswith("caf\\xe9.pdf")
    assert all(is_plain_text(daemon.reason(f"{stem}.txt")) for stem in AWKWARD)

    for stem in AWKWARD:
        daemon.drop(f"{stem}.empty", b"")
    daemon.until(lambda: "empty" in why(daemon, "caf\\xe9.empty"))
    shown = daemon.command("status", daemon.root).stdout
    assert all(f"{names.one_line(stem)}.{kind}".strip() in shown for stem in AWKWARD for kind in ("txt", "empty"))
    assert is_plain_text(shown) and is_plain_text(daemon.log)
    reported = json.loads(daemon.command("status", daemon.root, "--json").stdout)
    assert {note["name"] for note in reported["failed"]} == {names.as_unicode(f"{stem}.txt") for stem in AWKWARD}
    json.dumps(reported, ensure_ascii=False).encode()  # No lone surrogates, which most readers of JSON refuse.
    assert not re.search("caf|quoted|gotcha", daemon.get("/metrics")[1])
    assert not list(tmp_path.rglob("gotcha"))


def test_names_that_would_clash_or_not_fit_get_one_free_stem_for_all_their_files(watch, server):
    daemon = watch("--server", server.url, started=False)
    clashing = [
        *("a.pdf", "a.png", "a.PDF", "A.pdf", "a", "a-2.pdf"),
        *(unicodedata.normalize(form, "Résumé.pdf") for form in ("NFC", "NFD")),
        *("x" * 251 + ".pdf", "x" * 250 + "y.pdf", "x" * 255, "語" * 83 + "ab.pdf"),
        *("taken.pdf", "folder.pdf", "link.pdf"),
    ]
    for number, name in enumerate(clashing):
        daemon.drop(name, pdf_bytes(number))
    for name in ("z" * 251 + ".txt", "z" * 250 + "y.txt", "b.txt", "B.txt"):
        daemon.drop(name, NOT_A_DOCUMENT)
    put(daemon.outbox / "taken.json", b"somebody's")
    (daemon.outbox / "folder.md").mkdir()
    (daemon.outbox / "link.md").symlink_to("nowhere")
    daemon.start().until_drained()

    delivered = texts(daemon.outbox)
    assert sorted(delivered.values()) == sorted(whole_text(number) for number in range(len(clashing)))
    assert {"taken-2", "folder-2", "link-2", "語" * 83 + "a"} < delivered.keys()
    for number, name in enumerate(clashing):
        (stem,) = (stem for stem, text in delivered.items() if text == whole_text(number))
        assert daemon.dolma(stem)["text"] == whole_text(number)
        assert (daemon.done / (stem + names.split(name)[1])).read_bytes() == pdf_bytes(number)
    assert (daemon.outbox / "taken.json").read_bytes() == b"somebody's"
    failed = files(daemon.failed)
    assert [f"{name}.error.txt" for name in failed[::2]] == failed[1::2] and len(failed) == 8

    for name in files(daemon.outbox):  # Now only done/ shows that these are taken.
        (daemon.outbox / name).unlink()
    daemon.drop("RÉSUMÉ.pdf", pdf_bytes(90))
    daemon.drop("taken-2.PDF", pdf_bytes(91))
    daemon.until_drained()
    for tree in (files(daemon.done), failed, delivered):
        assert len(set(map(names.folded, tree))) == len(tree)
