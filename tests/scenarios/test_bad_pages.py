"""Pages that cannot be drawn."""

import io

import pikepdf

from tests.support.documents import model_text, pdf_bytes


def with_ruined_scans(content, ruined):
    with pikepdf.open(io.BytesIO(content)) as pdf:
        name = pikepdf.Name
        scan = pdf.make_stream(b"no JPEG" * 50, Subtype=name.Image, Width=85, Height=110, BitsPerComponent=8)
        scan.ColorSpace, scan.Filter = name.DeviceGray, name.DCTDecode
        for page in pdf.pages[:ruined]:
            page.Contents = pdf.make_stream(b"612 0 0 792 0 0 cm /Im Do")
            page.Resources = pikepdf.Dictionary(XObject=pikepdf.Dictionary(Im=scan))
        pdf.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_document_that_begins_badly_is_delivered_and_one_that_is_all_bad_fails(watch, model_server, tmp_path):
    server = model_server(seconds=0.3)
    daemon = watch("--server", server.url)
    (tmp_path / "a.pdf").write_bytes(with_ruined_scans(pdf_bytes(1, 24), ruined=4))
    daemon.drop("ruined.pdf", with_ruined_scans(pdf_bytes(2, 30), ruined=30))
    assert "cannot be drawn" in daemon.reason("ruined.pdf")

    # In a batch, since an inbox would offer it again, and so hide that it had been dropped.
    ran = daemon.command("run", tmp_path / "a.pdf", "--out", daemon.outbox / "batch", "--server", server.url)
    assert ran.returncode == 0 and (daemon.outbox / "batch/a.md").exists(), ran.stderr
    assert daemon.dolma("batch/a")["attributes"]["page_flags"] == [["unreadable"]] * 4 + [[]] * 20
    assert daemon.text("batch/a").endswith(model_text(1, 24))
