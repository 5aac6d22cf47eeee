"""How files come into an inbox."""

import os
import subprocess

import pytest

from tests.support import programs as outside
from tests.support.daemon import OLMWATCH, files
from tests.support.documents import pdf_bytes, picture_bytes
from tests.support.inboxes import problems, put, texts, until_idle, whole_text, why
from tests.support.mounts import UNPRIVILEGED


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def test_no_kind_of_slow_writer_has_half_of_its_file_read(watch, server):
    daemon = watch("--server", server.url, "--settle", "0.5")
    inbox, pdf, png = daemon.inbox, {n: pdf_bytes(n, 2) for n in range(1, 9)}, picture_bytes(9)
    (inbox / "empty.pdf").touch()
    (inbox / "zeros.pdf").write_bytes(bytes(len(pdf[2])))
    (inbox / "padded.pdf").write_bytes(pdf[3][:900].ljust(len(pdf[3]), b"\0"))
    (inbox / "stalled.pdf").write_bytes(pdf[4][:-300])
    (inbox / "old.pdf").write_bytes(pdf[5][:900].ljust(len(pdf[5]), b"\0"))
    os.utime(inbox / "old.pdf", (1e9, 1e9))
    (inbox / "renamed.pdf.part").write_bytes(pdf_bytes(6, 1))
    (inbox / "two-bytes.pdf").write_bytes(pdf[8][:2])
    (inbox / "picture.png").write_bytes(png[: len(png) // 2])
    with (inbox / "open.pdf").open("wb", buffering=0) as still_open:
        still_open.write(pdf_bytes(7, 1))
        reasons = {
            "empty.pdf": "empty",
            "zeros.pdf": "only zeros",
            "padded.pdf": "no end marker",
            "stalled.pdf": "no end marker",
            "old.pdf": "no end marker",
            "two-bytes.pdf": "first few bytes",
            "picture.png": "first part",
            "open.pdf": "open for writing",
        }
        daemon.until(lambda: all(reason in why(daemon, name) for name, reason in reasons.items()))
        daemon.drop("letter.txt", b"Dear Sir or Madam,\n" * 9)
        assert "text" in daemon.reason("letter.txt")
        assert "the PDF has no end marker yet" in daemon.command("status", daemon.root).stdout
        assert (files(daemon.outbox), server.requests()) == ([], [])
        still_open.seek(0)
        still_open.write(pdf[7])

    for name, content in [("empty", pdf[1]), ("zeros", pdf[2]), ("padded", pdf[3]), ("old", pdf[5])]:
        with (inbox / f"{name}.pdf").open("r+b") as file:
            file.write(content)
    os.utime(inbox / "old.pdf", (1e9, 1e9))
    append(inbox / "stalled.pdf", pdf[4][-300:])
    append(inbox / "two-bytes.pdf", pdf[8][2:])
    append(inbox / "picture.png", png[len(png) // 2 :])
    (inbox / "renamed.pdf.part").write_bytes(pdf[6])
    (inbox / "renamed.pdf.part").rename(inbox / "renamed.pdf")

    daemon.until_drained()
    stems = ["empty", "zeros", "padded", "stalled", "old", "renamed", "open", "two-bytes"]
    assert texts(daemon.outbox) == {s: whole_text(n, 2) for n, s in enumerate(stems, 1)} | {"picture": whole_text(9)}
    assert len(server.requests()) == 17
    assert files(daemon.failed) == ["letter.txt", "letter.txt.error.txt"]


def test_what_never_becomes_whole_fails_when_patience_ends_though_it_could_be_repaired(watch, server):
    daemon = watch("--server", server.url, patience=1)
    whole = pdf_bytes(1, 3)
    broken = {
        "no-index.pdf": whole[: whole.index(b"xref")],
        "half.pdf": whole[: len(whole) // 2],
        "zeros.pdf": bytes(5000),
    }
    for name, content in (broken | {"empty.pdf": b""}).items():
        daemon.drop(name, content)
    daemon.until_drained()
    assert "empty" in daemon.reason("empty.pdf")
    for name, content in broken.items():
        assert "incomplete" in daemon.reason(name)
        assert (daemon.failed / name).read_bytes() == content
    assert (files(daemon.outbox), server.requests()) == ([], [])


def test_what_is_nobodys_document_is_left_alone_and_links_are_not_followed(watch, server, tmp_path):
    daemon = watch("--server", server.url, ignore="*.xml,/drafts", started=False)
    clutter = [
        *("._x.pdf", ".DS_Store", "Thumbs.db", "sub/DESKTOP.INI", "~$x.pdf", "x.pdf.part", "x.TMP", "x.crdownload"),
        *(".stversions/x.pdf", "sub/@eaDir/x.pdf", "$RECYCLE.BIN/S-1/x.pdf", "#recycle/x.pdf", ".Trash-1000/x.pdf"),
        *("scan.xml", "drafts/x.pdf", "x.pdf.error.txt"),
    ]
    secret = put(tmp_path / "private/secret.pdf", pdf_bytes(2))

    def litter(folder):
        for name in clutter:
            put(folder / name, pdf_bytes(1))
        (folder / "link.pdf").symlink_to(secret)
        (folder / "linked").symlink_to(secret.parent)
        (folder / "loop").symlink_to(folder)
        os.mkfifo(folder / "pipe.pdf")
        os.mknod(folder / "socket.pdf", 0o600 | 0o140000)

    litter(daemon.inbox)  # For the first sweep to find.
    daemon.start()
    clutter.remove("drafts/x.pdf")
    litter(daemon.inbox / "later")  # For events to tell of.
    before = files(daemon.inbox)
    (daemon.outbox / "later").symlink_to(secret.parent)
    # This returns only once somebody opens the other end.
    with subprocess.Popen(["sh", "-c", ': > "$0"', daemon.inbox / "pipe.pdf"]) as writer:
        daemon.drop("later/drafts/real.pdf", pdf_bytes(3))
        daemon.text("later-2/drafts/real")
        until_idle(daemon)
        was_opened = writer.poll() is not None
        writer.kill()
    assert not was_opened
    assert (files(daemon.inbox), files(daemon.failed), files(secret.parent)) == (before, [], ["secret.pdf"])
    assert [request.document for request in server.requests()] == [3]


@pytest.mark.parametrize(
    ("count", "open_files"),
    [(120, 100), pytest.param(3000, 1024, marks=[pytest.mark.proof, pytest.mark.timeout(1800)])],
)
def test_a_tree_of_more_files_than_may_be_open_is_delivered_once(watch, server, tmp_path, count, open_files):
    launcher = [outside.require("prlimit"), f"--nofile={open_files}", *OLMWATCH]
    daemon = watch("--server", server.url, "--settle", "0.5", launcher=launcher, olmocr__picture_size=256, workers=2)
    stems = {number: f"{'d/' * (number % 40)}{number % 7}/{number}" for number in range(count)}
    for number, stem in stems.items():
        put(tmp_path / "tree" / f"{stem}.pdf", pdf_bytes(number))
    (tmp_path / "tree").rename(daemon.inbox / "tree")

    daemon.until(lambda: daemon.metric("documents_total") == count, deadline=1500)
    assert texts(daemon.outbox / "tree") == {stem: whole_text(number) for number, stem in stems.items()}
    assert sorted(request.document for request in server.requests()) == list(range(count))
    assert (len(files(daemon.outbox)), len(files(daemon.done)), files(daemon.inbox)) == (2 * count, count, [])
    assert "Too many open files" not in daemon.log


def test_with_no_inotify_watches_left_the_sweep_finds_everything(watch, server):
    # The limit is that of a user namespace of its own.
    limited = ["unshare", "-Ur", "sh", "-c", 'echo 2 > /proc/sys/user/max_inotify_watches && exec "$@"', "-"]
    if subprocess.run([*limited, "true"], check=False).returncode:
        outside.unavailable("user namespaces are not permitted")
    daemon = watch("--server", server.url, launcher=[*limited, *OLMWATCH], sweep_seconds=0.3, started=False)
    (daemon.inbox / "a/b/c").mkdir(parents=True)
    daemon.start().until_logged("max_user_watches")
    daemon.drop("a/b/c/deep.pdf", pdf_bytes(1))
    daemon.drop("top.pdf", pdf_bytes(2))
    daemon.until_drained()
    assert texts(daemon.outbox) == {"a/b/c/deep": whole_text(1), "top": whole_text(2)}
    assert daemon.log.count("max_user_watches") == 1


def test_files_and_folders_that_are_out_of_reach_hold_up_nothing_else(watch, server):
    daemon = watch(
        "--server", server.url, launcher=[*UNPRIVILEGED, *OLMWATCH], patience=1, sweep_seconds=0.3, started=False
    )
    deep = [daemon.inbox.joinpath(*"d" * depth) for depth in range(1200)]  # Beyond Python's limit on recursion.
    for folder in deep:
        folder.mkdir(parents=True)
    for number, (name, mode) in enumerate([("shut", 0o000), ("listed", 0o400), ("fixed", 0o500)]):
        put(daemon.inbox / name / "a.pdf", pdf_bytes(number)).parent.chmod(mode)
    put(daemon.inbox / "private.pdf", pdf_bytes(3)).chmod(0)
    put(deep[64] / "deepest.pdf", pdf_bytes(4))
    try:
        daemon.start()
        assert daemon.text("d/" * 64 + "deepest") == whole_text(4)
        assert "permissions" in daemon.reason("private.pdf")
        told = ["shut cannot be opened", "listed has files", "more than 64 folders deep", "cannot move originals"]
        daemon.until(lambda: all(words in problems(daemon) for words in told))
    finally:
        for folder in reversed(deep[65:]):
            folder.rmdir()

    for name in ("shut", "listed", "fixed"):
        (daemon.inbox / name).chmod(0o700)
    daemon.until_drained()
    assert [daemon.text(f"{name}/a") for name in ("shut", "listed", "fixed")] == [whole_text(n) for n in range(3)]
    assert (len(texts(daemon.outbox)), problems(daemon)) == (4, "")
