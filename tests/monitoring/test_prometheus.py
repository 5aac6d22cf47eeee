"""The shipped config, rules and dashboard, in a real Prometheus."""

import contextlib
import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support import nvml, programs
from tests.support.documents import pdf_bytes
from tests.support.waiting import until

ETC = Path(__file__).parents[2] / "etc"
CASES = Path(__file__).with_name("rules.test.yml")
RULES = yaml.safe_load((ETC / "prometheus/olmwatch.rules.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ETC / "grafana/olmwatch.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}


def promtool(*arguments):
    done = subprocess.run([programs.require("promtool"), *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def queries(title, instance=".*"):
    """As Grafana sends them."""
    written = (target["expr"] for target in PANELS[title]["targets"])
    return [each.replace("$instance", instance).replace("$__rate_interval", "5m") for each in written]


def meaning(title, value):
    return PANELS[title]["fieldConfig"]["defaults"]["mappings"][0]["options"][f"{value:g}"]["text"]


def test_the_config_is_valid_and_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "config", ETC / "prometheus/prometheus.yml")
    promtool("test", "rules", CASES)
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    tried = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tried == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
    assert all(f"`{rule['alert']}`" in (ETC.parent / "docs/monitoring.md").read_text() for rule in RULES)


HEALTH = {
    "Down": {'up{job="olmwatch"}': "0x40"},
    "Folder blocked": {"olmwatch_ready{}": "1x40", 'olmwatch_tree_up{tree="outbox"}': "0x40"},
    "No engine": {"olmwatch_ready{}": "0x40", 'olmwatch_lane_restarts_total{lane="gpu0"}': "0+1x40"},
    "Loading the model": {"olmwatch_ready{}": "0x40", 'olmwatch_lane_restarts_total{lane="gpu0"}': "0x40"},
    "Stuck": {"olmwatch_ready{}": "1x40", 'olmwatch_oldest_waiting_seconds{inbox="a"}': "0+60x40"},
    "A lane is down": {"olmwatch_ready{}": "1x40", 'olmwatch_lane_state{lane="gpu1",state="down"}': "1x40"},
    "Working": {
        "olmwatch_ready{}": "1x40",
        'olmwatch_backlog_documents{inbox="a"}': "9x40",
        'olmwatch_oldest_waiting_seconds{inbox="a"}': "0+60x40",
        'olmwatch_pages_total{inbox="a",outcome="read"}': "0+1x40",
    },
    "Idle": {"olmwatch_ready{}": "1x40", 'olmwatch_backlog_documents{inbox="a"}': "0x40"},
}


def test_the_health_panel_names_each_state_and_of_several_instances_the_worst(tmp_path):
    assert [meaning("Health", number) for number in range(len(HEALTH))] == list(HEALTH)
    series = [
        {"series": name.replace("{", f'{{instance="{state}",'), "values": values}
        for state, signs in HEALTH.items()
        for name, values in signs.items()
    ]
    chosen = [(state, number) for number, state in enumerate(HEALTH)] + [("Idle|Stuck", 4), (".*", 0)]
    checks = [
        {"expr": queries("Health", instance)[0], "eval_time": "40m", "exp_samples": [{"labels": "{}", "value": number}]}
        for instance, number in chosen
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "health.yml").write_text(yaml.safe_dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "health.yml")


def test_panels_do_not_overlap_and_all_follow_the_chosen_source_and_instance():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert (len(cells), max(x for x, _ in cells)) == (len(set(cells)), 23)
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)
    for title, panel in PANELS.items():
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all(query.count("olmwatch_") <= query.count('{instance=~"X"') for query in queries(title, "X"))


@pytest.fixture
def prometheus(tmp_path):
    """Starts one on the shipped config, but scraping this target, and oftener. Gives a function that queries it."""
    program, folder = programs.require("prometheus"), shutil.copytree(ETC / "prometheus", tmp_path / "prometheus")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    stack = contextlib.ExitStack()

    def start(target):
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        log = folder / "log"
        command = [
            program,
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=stack.enter_context(log.open("w"))))
        stack.callback(process.kill)
        until(lambda: "ready to receive web requests" in log.read_text())
        address = until(lambda: re.search(r'"Listening on".*address=(127\.0\.0\.1:\d+)', log.read_text()))[1]

        def ask(query):
            with direct.open(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}") as reply:
                values = (float(series["value"][1]) for series in json.load(reply)["data"]["result"])
                return list(filter(math.isfinite, values))

        return ask

    with stack:
        yield start


def test_every_panel_has_data_and_every_rule_its_series_while_a_service_works(watch, model_server, prometheus):
    vllm = model_server(started=False)
    vllm.fault(1, 1, "loop", times=1)
    vllm.fault(1, 2, "always_sideways")
    vllm.hold(2, 3)
    daemon = watch(server__command=vllm.vllm_command[0], olmocr__attempts=2, **nvml.machine({}))
    daemon.until(lambda: daemon.status()["ready"])
    ask = prometheus(daemon.status()["listen"])
    daemon.until(lambda: ask("olmwatch_ready"))
    assert meaning("Health", *ask(*queries("Health"))) == "Idle"
    assert meaning("Time to drain", *ask(*queries("Time to drain"))) == "All done"

    daemon.drop("done.pdf", pdf_bytes(1, 3))
    daemon.drop("in-hand.pdf", pdf_bytes(2, 3))
    daemon.until(lambda: ask("sum(olmwatch_documents_total) == 1 and sum(olmwatch_backlog_pages) == 1"))
    wanted = [query for title in PANELS for query in queries(title)]
    wanted += [name for rule in RULES for name in re.findall(r"(?:olmwatch_\w+|\bup)(?:\{.*?\})?", rule["expr"])]
    with contextlib.suppress(AssertionError):  # The next line says which.
        until(lambda: all(map(ask, wanted)), deadline=30)
    assert [query for query in wanted if not ask(query)] == []

    assert meaning("Health", *ask(*queries("Health"))) == "Working"
    assert meaning("State", *ask(*queries("State"))) == "ready"
    assert [ask(query) for query in queries("Backlog")] == [[1], [1]]
    assert all(until(lambda t=t: ask(f"({queries(t)[0]}) > 0")) for t in ("Time to drain", "Energy per page"))
    assert ask("ALERTS{alertname!~'OlmwatchDown|OlmwatchDiskLow'}") == []
    daemon.stop()
    until(lambda: meaning("Health", *ask(*queries("Health"))) == "Down")
