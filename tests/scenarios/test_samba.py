"""The folders as a real Samba share."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

from tests.support import programs as outside
from tests.support.daemon import files
from tests.support.documents import pdf_bytes
from tests.support.inboxes import texts, whole_text, why
from tests.support.waiting import until


@pytest.fixture
def smbclient(tmp_path):
    """Shares tmp_path/ocr on loopback. Gives the command line for a client that runs some commands."""
    smbd, client = outside.require("smbd"), outside.require("smbclient")
    if os.geteuid() != 0:
        outside.unavailable("smbd needs root")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home, config = tmp_path / "samba", tmp_path / "smb.conf"
    for folder in (home, tmp_path / "ocr"):
        folder.mkdir()
    places = ("private dir", "lock directory", "state directory", "cache directory", "pid directory", "ncalrpc dir")
    config.write_text(
        f"[global]\nsmb ports = {port}\ninterfaces = 127.0.0.1\nbind interfaces only = yes\ndisable netbios = yes\n"
        f"map to guest = bad user\nload printers = no\ndisable spoolss = yes\nlog file = {home}/log\n"
        + "".join(f"{place} = {home}\n" for place in places)
        + f"[ocr]\npath = {tmp_path}/ocr\nguest ok = yes\nread only = no\nforce user = root\n"
    )

    def is_listening():
        assert samba.poll() is None, (home / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [smbd, "--foreground", "--no-process-group", "-s", config, "-l", home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as samba:
        try:
            until(is_listening)
            yield lambda commands: [client, "//127.0.0.1/ocr", "-s", config, "-p", str(port), "-N", "-c", commands]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(samba.pid, signal.SIGKILL)


def heavy(document):
    """Large enough to go in many pieces."""
    return pdf_bytes(document, 2).replace(b"% doc", b"%" + b"x" * (20 << 20), 1)


def test_uploads_that_stall_or_are_killed_are_never_read_in_part(smbclient, watch, server, tmp_path):
    daemon = watch("--server", server.url, "--settle", "0.5")

    def begin_upload(name, content):
        client = subprocess.Popen(smbclient(f"iosize 65536; put - inbox/{name}"), stdin=subprocess.PIPE)
        client.stdin.write(content[: 18 << 20])
        client.stdin.flush()
        daemon.until(lambda: "no end marker" in why(daemon, name))
        return client

    def run(commands):
        subprocess.run(smbclient(commands), cwd=tmp_path, check=True, timeout=90)

    with begin_upload("stalled.pdf", heavy(1)) as stalled, begin_upload("killed.pdf", heavy(2)) as killed:
        killed.kill()
        (tmp_path / "small.pdf").write_bytes(pdf_bytes(3))
        run("mkdir inbox/Büro; put small.pdf inbox/Büro/a.tmp; rename inbox/Büro/a.tmp inbox/Büro/Résumé.PDF")
        daemon.text("Büro/Résumé")
        assert [request.document for request in server.requests()] == [3]
        stalled.stdin.write(heavy(1)[18 << 20 :])
    assert daemon.text("stalled") == whole_text(1, 2)
    assert 0 < (daemon.inbox / "killed.pdf").stat().st_size < len(heavy(2))
    assert "no end marker" in why(daemon, "killed.pdf")

    (tmp_path / "again.pdf").write_bytes(heavy(2))
    run("put again.pdf inbox/killed.pdf; get outbox/büro/RÉSUMÉ.md fetched.md; del outbox/Büro/*")
    daemon.until_drained()
    assert (tmp_path / "fetched.md").read_text() == whole_text(3)
    assert texts(daemon.outbox) == {"stalled": whole_text(1, 2), "killed": whole_text(2, 2)}
    assert (files(daemon.failed), len(server.requests())) == ([], 5)
