"""What the service exposes."""

import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support import nvml, programs
from tests.support.documents import pdf_bytes

DOCS = Path(__file__).parents[2] / "docs/monitoring.md"


def declared(text):
    return set(re.findall(r"^# TYPE (\S+)", text, re.MULTILINE))


def lint(text):
    command = [programs.require("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def test_every_family_is_declared_from_the_start_documented_and_clean_and_no_label_names_a_file(watch, server):
    daemon = watch("--server", server.url, **nvml.machine({}))
    at_first = daemon.get("/metrics")[1]
    server.fault(1, 1, "loop", times=1)
    daemon.drop("private/salary.pdf", pdf_bytes(1, 2))
    daemon.drop("private/divorce.pdf", b"no document")
    daemon.until_drained()
    later = daemon.get("/metrics")[1]

    assert lint(at_first) == lint(later) == (0, "")
    assert declared(at_first) == declared(later)
    assert not re.search("private|salary|divorce", later)
    assert daemon.metric("documents_total", outcome="failed") == daemon.metric("retries_total", cause="loop") == 1
    assert 0 < daemon.metric("wasted_tokens_total") < daemon.metric("tokens_total", direction="output")
    assert daemon.metric("gpu_memory_size_bytes") == nvml.recording()[0]["total_memory"]

    table = "".join(line.split("|")[1] for line in DOCS.read_text().splitlines() if line.startswith("| `"))
    documented = {f"olmwatch_{name}" for name in re.findall(r"`([a-z_]+)`", table)}
    assert documented == {name for name in declared(later) if not name.startswith("olmwatch_process_")}


def test_no_time_to_drain_is_promised_while_the_backlog_is_held_up(watch, server):
    def drain():
        families = text_string_to_metric_families(daemon.get("/metrics")[1])
        return [sample.value for each in families for sample in each.samples if each.name == "olmwatch_drain_seconds"]

    daemon = watch("--server", server.url)
    assert drain() == [0]
    server.hold(1, 2)
    daemon.drop("a.pdf", pdf_bytes(1, 2))
    daemon.until(lambda: daemon.metric("pages_total") == 1)
    assert drain()[0] > 0
    server.kill()
    daemon.until(lambda: not daemon.status()["ready"])
    assert drain() == []


def test_a_slow_gpu_still_gets_its_readings_out_and_a_hung_one_holds_up_no_scrape(watch, tmp_path):
    slow = watch("--engine", "cpu", **nvml.machine({"delay": 2.2}))
    hung = watch("--engine", "cpu", root=tmp_path / "other", **nvml.machine({"delay": 3600}))
    without_samples = hung.get("/metrics")[1]
    assert (lint(without_samples), hung.stop()) == ((0, ""), 0)
    assert declared(without_samples) == declared(slow.get("/metrics")[1])
    assert slow.until(lambda: slow.metric("gpu_info")) == 1
