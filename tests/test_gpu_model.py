"""The model of a GPU is held to runs on a real one, within 20%.

Method: one H100 with 16 cores; vLLM 0.26.0 without FlashInfer; a model of olmOCR 2's shape with random weights; real
pages, with replies of the lengths in virtual_gpu.LENGTHS. vLLM's metrics were read once a second, in one run of each
case. Times count from the last reading before any request was running. The model's costs were fitted to these runs,
but not to those of `test_runs_on_another_host_are_predicted`, which are trials of scripts/bench/gpu-race.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import pytest

from tests.support.model_server.gpu import CARD_24_GB, H100, H100_TUNED, Gpu, Sequence
from tests.support.virtual_gpu import LENGTHS, PROMPT, SETTLING, simulate


class Reading(NamedTuple):
    running: int
    waiting: int
    finished: int
    cache: float


def series(profile, pages, at_once):
    """A reading for each second, from second 0, of a client that keeps `at_once` requests at the server."""
    gpu, lengths, readings, now, sent = Gpu(profile), itertools.cycle(LENGTHS), [], 0.0, 0
    while gpu.finished < pages:
        while sent < min(pages, gpu.finished + at_once):
            gpu.submit(Sequence(PROMPT, next(lengths)))
            sent += 1
        now += gpu.begin_step()
        while len(readings) <= now:
            readings.append(Reading(gpu.running, gpu.waiting, gpu.finished, gpu.usage))
        gpu.end_step()
    assert gpu.cached == 0
    return readings


def near(recorded):
    return pytest.approx(recorded, rel=0.2)


def when(readings, finished):
    return next(second for second, reading in enumerate(readings) if reading.finished >= finished)


@pytest.mark.parametrize(("profile", "pages", "seconds"), [(H100, 1, 10.7), (H100, 50, 17.5), (H100_TUNED, 50, 16.9)])
def test_an_idle_card(profile, pages, seconds):
    assert len(series(profile, pages, pages)) == near(seconds)


def test_one_front_end_is_the_bottleneck_and_its_queue_shows_in_no_metric():
    readings = series(H100, 1000, at_once=256)
    assert [when(readings, 250), when(readings, 500), when(readings, 750), len(readings)] == near([57, 92, 147, 174])
    # The real batch swung between 47 and 241. The model does not reproduce the swings: its batch is steady.
    assert all(47 <= reading.running <= 241 for reading in readings[10:-20])
    assert max(reading.waiting for reading in readings) <= 2
    assert max(reading.cache for reading in readings) <= 0.42


def test_with_four_front_ends_prefill_stalls_decoding_and_then_the_cache_overflows():
    readings = series(H100_TUNED, 1000, at_once=512)
    assert readings[20][:3] == (512, 0, 0)
    assert [readings[second].cache for second in (11, 20, 30, 40, 60)] == near([0.21, 0.41, 0.63, 0.85, 0.93])
    assert [when(readings, pages) for pages in (1, 250, 500, 750)] + [len(readings)] == near([41, 74, 101, 116, 133])
    assert next(second for second, reading in enumerate(readings) if reading.cache > 0.995) == near(74)
    assert min(reading.running for reading in readings[74:95]) == near(471)


@pytest.mark.parametrize(
    ("profile", "pages", "ceiling", "seconds"),
    [
        pytest.param(H100_TUNED, 1000, 512, 117.5, id="no-letters"),
        pytest.param(H100_TUNED, 300, 64, 55.6, id="concurrency=64"),
        pytest.param(H100_TUNED, 150, 32, 41.7, id="concurrency=32"),
        pytest.param(replace(H100, cache_tokens=212_032, slots=128, batch_tokens=4096), 200, 512, 40.2, id="card=24"),
        pytest.param(replace(H100, cache_tokens=15_102, slots=16, batch_tokens=2048), 40, 512, 40.7, id="card=12"),
    ],
)
def test_runs_on_another_host_are_predicted(profile, pages, ceiling, seconds):
    assert SETTLING + pages / simulate(profile, pages, each=10, own=True, max_concurrency=ceiling).rate == near(seconds)


@pytest.mark.parametrize(("by_priority", "order"), [(False, [0, 1, 2]), (True, [0, 2, 1])])
def test_priority_orders_the_queue_only_under_that_policy(by_priority, order):
    gpu, started = Gpu(replace(CARD_24_GB, slots=1, by_priority=by_priority)), []
    for number, priority in enumerate([0, 0, -1]):
        gpu.submit(Sequence(PROMPT, 20, priority, lambda number=number: started.append(number)))
    while not gpu.is_idle:
        gpu.begin_step()
        gpu.end_step()
    assert started[::2] == order
