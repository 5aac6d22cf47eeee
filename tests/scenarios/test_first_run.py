"""What a newcomer meets: no GPU, no settings."""

import hashlib
import json
import socket

from tests.support.daemon import files
from tests.support.documents import model_text, pdf_bytes, scan_bytes

LINES = ["Dear Sir or Madam,", "please find the signed contract enclosed."]


def test_a_scan_becomes_text_and_a_non_document_fails_beside_it(watch):
    daemon = watch()
    scan = scan_bytes(LINES)
    daemon.drop("letters/2026/scan.pdf", scan)
    daemon.drop("letters/2026/notes.pdf", b"Just some notes, saved under the wrong name.\n")
    daemon.until_drained()

    assert "Engine: cpu, because there is no GPU" in daemon.log
    text = daemon.text("letters/2026/scan")
    assert text.split() == " ".join(LINES).split()
    dolma = daemon.dolma("letters/2026/scan")
    assert (dolma["text"], dolma["id"]) == (text, hashlib.sha1(text.encode()).hexdigest())
    assert (dolma["metadata"]["engine"], dolma["attributes"]["page_flags"]) == ("cpu", [[]])
    assert (daemon.done / "letters/2026/scan.pdf").read_bytes() == scan
    assert daemon.reason("letters/2026/notes.pdf").startswith("letters/2026/notes.pdf is a plain text file")
    assert [daemon.log.count(name) for name in ("scan.pdf", "notes.pdf")] == [1, 1]
    assert files(daemon.state / "spool") == []
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 200)
    assert [daemon.metric("documents_total", outcome=outcome) for outcome in ("done", "failed")] == [1, 1]


def test_status_tells_what_is_going_on_and_retry_puts_failures_back(watch, server):
    server.hold(1, 2)
    daemon = watch("--server", server.url, limits__pages=3)
    daemon.drop("[bold]long.pdf", pdf_bytes(2, 4))
    daemon.drop("slow.pdf", pdf_bytes(1, 3))
    daemon.reason("[bold]long.pdf")
    daemon.until(lambda: daemon.documents().get("slow.pdf", {}).get("pages_read") == 2)

    shown = daemon.command("status").stdout
    assert "2 of 3 pages read" in shown and "[bold]long.pdf has" in shown
    assert daemon.stop() == 0
    report = json.loads(daemon.command("status", daemon.root, "--json").stdout)
    assert (report["running"], report["waiting"], [note["name"] for note in report["failed"]]) == (
        False,
        1,
        ["[bold]long.pdf"],
    )

    assert daemon.command("retry", daemon.root).stdout == "Put 1 file back.\n"
    assert files(daemon.failed) == []
    server.release(1, 2)
    del daemon.env["OLMWATCH_LIMITS__PAGES"]
    daemon.start().until_drained()
    assert daemon.text("[bold]long").endswith(model_text(2, 4))
    assert [len(server.requests(1, page)) for page in (1, 2, 3)] == [1, 2, 1]


def test_a_second_daemon_on_the_same_state_names_the_first(watch):
    first = watch()
    second = first.command(*first.arguments)
    assert second.returncode == 2
    assert f"process {first.process.pid}" in second.stderr


def test_wrong_settings_are_refused_before_anything_is_made(watch):
    daemon = watch("--engine", "tesseract", "--formats", "markdown,docx", started=False).launch()
    assert daemon.ended() == 2
    assert "engine:" in daemon.log and "formats[2]:" in daemon.log
    assert not daemon.root.exists()


def test_systemd_hears_ready_watchdog_and_stopping(watch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        daemon = watch(NOTIFY_SOCKET=f"@{systemd.getsockname()[1:].decode()}", WATCHDOG_USEC=300_000)
        heard = [systemd.recv(4096).decode() for _ in range(4)]
        assert heard[:2] == ["READY=1", "WATCHDOG=1"] and heard[3] == "WATCHDOG=1"
        assert heard[2].startswith("STATUS=cpu: 1 of 1 lane ready; idle")
        daemon.process.terminate()
        while systemd.recv(4096) != b"STOPPING=1":
            pass
    assert daemon.ended() == 0


def test_reload_adds_an_inbox_and_keeps_the_old_settings_if_the_new_are_wrong(watch, server, tmp_path):
    config = tmp_path / "olmwatch.toml"
    first = '[[inbox]]\npath = "ocr/inbox"\n'
    config.write_text(first)
    server.hold(1, 1)
    daemon = watch("--server", server.url, config=config)
    daemon.drop("a.pdf", pdf_bytes(1))
    daemon.until(server.requests)

    config.write_text(first + "settel = 1\n")
    refused = daemon.command("reload")
    assert refused.returncode == 2 and "inbox[1].settel" in refused.stderr
    config.write_text(first + '[[inbox]]\npath = "tax/inbox"\n[limits]\npages = 5')
    assert daemon.command("reload").stdout == "Reloaded. Changes to limits need a restart.\n"

    (tmp_path / "tax/inbox/b.pdf").write_bytes(pdf_bytes(2))
    daemon.until((tmp_path / "tax/outbox/b.md").exists)
    server.release(1, 1)
    assert daemon.text("a") == model_text(1, 1)
    assert len(server.requests(1)) == 1
