"""Who goes first. Waiting is counted in requests, not in seconds."""

import time

import pytest

from tests.support.documents import pdf_bytes

pytestmark = pytest.mark.slow

LETTER = 9999


@pytest.mark.parametrize(("documents", "pages"), [(1, 2000), (80, 25), (600, 1), (16, 10)])
def test_a_letter_overtakes_any_kind_of_backlog(watch, model_server, documents, pages):
    server = model_server(slots=4, seconds=0.3)
    daemon = watch("--server", server.url, started=False)
    for number in range(documents):
        daemon.drop(f"archive/{number}.pdf", pdf_bytes(number, pages))
    daemon.start().until(lambda: len(server.requests()) > 24)  # That takes over a second, so the letter comes alone.
    daemon.drop("letter.pdf", pdf_bytes(LETTER))
    daemon.until(lambda: server.requests(LETTER) or daemon.documents().get("letter.pdf", {}).get("pages"))
    opened = time.time()
    daemon.text("letter")
    [letter] = server.requests(LETTER)
    assert sum(opened < request.arrived < letter.arrived for request in server.requests()) <= 12
    assert len(server.requests()) < min(300, documents * pages)


def test_documents_finish_one_after_another_oldest_first(watch, model_server):
    server = model_server(started=False, slots=4, seconds=0.1)
    daemon = watch("--server", server.url)
    for number in range(6):
        daemon.drop(f"{9 - number}.pdf", pdf_bytes(number, 20))
        # One at a time: of files that are opened together, the first to be ready rightly takes the free slots.
        daemon.until(lambda: daemon.documents().get(f"{9 - number}.pdf", {}).get("pages"))  # noqa: B023
    server.start()
    daemon.until_drained()
    ends = [max(request.ended for request in server.requests(number)) for number in range(6)]
    assert ends == sorted(ends)
    assert ends[0] < server.requests(3)[0].arrived


def test_a_higher_priority_goes_first_and_the_lower_does_not_starve(watch, model_server, tmp_path):
    config = tmp_path / "olmwatch.toml"
    config.write_text('[[inbox]]\npath = "ocr/inbox"\n[[inbox]]\npath = "desk/inbox"\npriority = 1\n')
    server = model_server(slots=4, seconds=0.3)
    daemon = watch("--server", server.url, config=config)
    daemon.drop("bulk.pdf", pdf_bytes(1, 500))
    daemon.until(server.requests)
    (tmp_path / "desk/inbox/urgent.pdf").write_bytes(pdf_bytes(2, 48))
    daemon.until((tmp_path / "desk/outbox/urgent.md").exists)
    first, *_, last = server.requests(2)
    assert 4 <= sum(first.arrived < request.arrived < last.arrived for request in server.requests(1)) < 48
