"""scripts/bench/gpu-race runs to its end with stand-ins for vLLM and the GPU. It needs poppler, and takes a minute."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import nvml, twin_vllm
from tests.support.daemon import environment
from tests.support.documents import pdf_bytes
from tests.support.programs import require

RACE = Path(__file__).parents[2] / "scripts/bench/gpu-race/race.py"


@pytest.mark.proof
@pytest.mark.timeout(600)
def test_both_contenders_are_given_replies_of_the_same_lengths(tmp_path):
    require("pdftoppm")
    (tmp_path / "a.pdf").write_bytes(pdf_bytes(1))
    (tmp_path / "config.json").write_text("{}")  # So that no twin is made.
    env = environment(
        tmp_path / "home", server__command=f"{sys.executable} -P {twin_vllm.__file__}", **nvml.machine({})
    )
    options = ["--pages", "10", "--twin", tmp_path, "--out", tmp_path, "--patience", "120"]
    trials = ["pipeline", "olmwatch", "no-letters", "restart"]
    subprocess.run([sys.executable, RACE, tmp_path, *trials, *options], env=env, check=True)
    theirs, ours, no_letters, restart = map(json.loads, (tmp_path / "trials.jsonl").read_text().splitlines())
    assert (theirs["finished"], ours["finished"], len(ours["delivered"])) == (10, 12, 2)
    assert ours["tokens out"] == theirs["tokens out"] + 2 * 900
    assert no_letters["tokens out"] == theirs["tokens out"]
    assert "ready" in restart["stages"]


@pytest.mark.proof
@pytest.mark.timeout(600)
def test_a_failed_start_ends_the_trial_with_its_cause_though_olmwatch_tries_slower_flags(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf_bytes(1))
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "lib/python3/site-packages/vllm-0.26.0.dist-info").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (vllm := tmp_path / "bin/vllm").touch(0o755)
    vllm.write_text(
        '#!/bin/sh\ncase "$*" in *compile_mm_encoder*) echo "RuntimeError: it does not compile"; exit 1;; esac\n'
        f'exec {sys.executable} -P {twin_vllm.__file__} "$@"\n'
    )
    env = environment(tmp_path / "home", server__command=str(vllm), **nvml.machine({}))
    options = ["--pages", "10", "--twin", tmp_path, "--out", tmp_path, "--patience", "120"]
    race = subprocess.run(
        [sys.executable, RACE, tmp_path, "olmwatch", *options], env=env, capture_output=True, text=True, check=False
    )
    assert race.returncode == 1
    assert "it does not compile" in race.stderr
