"""Reading one page through the running service: its user, its sandbox, its folders and its engine."""

import io
import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from olmwatch import names
from olmwatch.doctor import specimen
from olmwatch.errors import DocumentError, NoEngine, Outage
from olmwatch.model import Flag
from olmwatch.service import control
from olmwatch.service.office import acting_as_owner
from olmwatch.service.status import Status, lanes_line
from olmwatch.settings import InboxSettings, layout

LEAST_RECALL = 0.5  # Enough to tell reading from babble. Doctor judges the quality.
PATIENCE = 600.0  # Seconds with a lane ready. A lane that is loading has its own limit, server.load_seconds.


def read_a_page(state: Path, inbox: InboxSettings, tell: Callable[[str], None]) -> None:
    """Raises an OlmwatchError that says why not. Leaves nothing in the inbox's folders."""
    stem = f"olmwatch-test-{uuid.uuid4().hex[:8]}"
    picture = _picture(stem)
    with acting_as_owner(state):
        try:
            (inbox.path / f"{stem}.png").write_bytes(picture)
            since = time.monotonic()
            for status in _watch(state, inbox, tell):
                if _is_finished(inbox, stem):
                    break
                if not status.ready:
                    since = time.monotonic()
                elif time.monotonic() - since > PATIENCE:
                    raise Outage("the test page is still waiting. See why: olmwatch status")
            _judge(inbox, stem)
        except OSError as error:
            raise Outage(f"the service's user cannot use {error.filename}: {error.strerror}") from None
        finally:
            for file in [file for tree in layout.trees(inbox).values() for file in tree.glob(f"{stem}.*")]:
                file.unlink(missing_ok=True)


def _picture(serial: str) -> bytes:
    """Each is different, or the service would answer from its ledger."""
    from PIL import Image, PngImagePlugin

    png, note = io.BytesIO(), PngImagePlugin.PngInfo()
    note.add_text("Title", serial)
    with tempfile.NamedTemporaryFile() as file:
        specimen.draw(Path(file.name))
        with Image.open(file.name) as page:
            page.save(png, "PNG", dpi=page.info["dpi"], pnginfo=note)
    return png.getvalue()


def _watch(state: Path, inbox: InboxSettings, tell: Callable[[str], None]) -> Iterator[Status]:
    """The service's status, again and again, for as long as nothing is wrong."""
    told = None
    while True:
        if (answer := control.ask(state, "status")) is None:
            raise NoEngine("the service is not running. Its journal says why")
        status = TypeAdapter(Status).validate_python(answer)
        if not status.ready and all(lane.problem for lane in status.lanes):
            raise NoEngine("\n".join(f"{lane.name}: {lane.problem}" for lane in status.lanes))
        if problems := [problem for each in status.inboxes if each.name == inbox.name for problem in each.problems]:
            raise Outage("\n".join(problems))
        if (line := f"{status.engine}: {lanes_line(status.lanes)}") != told:
            tell(told := line)
        yield status
        time.sleep(0.25)


def _result(inbox: InboxSettings, stem: str) -> Path:
    return inbox.outbox / (f"{stem}.md" if "markdown" in inbox.formats else f"{stem}.json")


def _is_finished(inbox: InboxSettings, stem: str) -> bool:
    if (inbox.failed / f"{stem}.png").exists():
        return True
    if inbox.originals == "move" and inbox.done:
        return (inbox.done / f"{stem}.png").exists()
    return _result(inbox, stem).exists()


def _judge(inbox: InboxSettings, stem: str) -> None:
    if (reason := inbox.failed / f"{stem}.png{names.ERROR_SUFFIX}").exists():
        raise DocumentError(reason.read_text().strip())
    dolma = inbox.outbox / f"{stem}.json"
    if dolma.exists() and Flag.FALLBACK in json.loads(dolma.read_text())["attributes"]["page_flags"][0]:
        raise NoEngine("the engine gave up on the test page, and the fallback read it. The journal says why")
    text = _result(inbox, stem).read_text()
    if specimen.recall(text) < LEAST_RECALL:
        raise NoEngine(f"the test page came back as {text[:200]!r}. Check that the model suits the engine")
