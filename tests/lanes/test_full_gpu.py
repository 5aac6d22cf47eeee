"""The real window, scheduler and lane, with default settings, keep the model of a GPU full and let a letter through.

The clock is virtual, so these speeds are the same on every host. test_gpu_model.py holds the model to a real card.
"""

import asyncio
import itertools
import statistics
from dataclasses import replace

import pytest

from tests.support.model_server.gpu import CARD_24_GB, H100, H100_TUNED
from tests.support.virtual_gpu import LENGTHS, SETTLING, Site, run_virtually, simulate

OLMOCR_PIPELINE = 6.02  # Pages a second for 1,000 such pages, on the host whose runs the model was fitted to.


@pytest.mark.parametrize("own", [True, False])
def test_an_h100_is_filled_to_just_short_of_preemption(own):
    outcome = simulate(H100_TUNED, 1000, own=own)
    assert outcome.rate >= 1.25 * OLMOCR_PIPELINE
    assert outcome.fullest_cache >= 0.9
    assert outcome.preemptions == 0


@pytest.mark.parametrize(("profile", "second"), [(H100_TUNED, 20), (H100_TUNED, 45), (H100_TUNED, 70), (H100, 45)])
def test_a_letter_behind_a_backlog_starts_at_once_and_is_read_within_25_seconds(profile, second):
    [letter] = simulate(profile, 1000, letters_at=[second], each=10, own=True).letters
    assert letter.first_token <= 3
    assert SETTLING + letter.read <= 25


@pytest.mark.parametrize(("ceiling", "pages", "second"), [(32, 150, 10), (64, 300, 15), (80, 200, 9)])
def test_a_letter_does_not_wait_for_the_first_files_of_a_backlog_though_they_are_small_too(ceiling, pages, second):
    """In these three cases, a real H100 gave the first token only once the first 16 files had all been sent."""
    outcome = simulate(H100_TUNED, pages, letters_at=[second], each=10, own=True, max_concurrency=ceiling)
    assert outcome.letters[0].first_token <= 3


def test_several_letters_that_come_together_all_start_at_once():
    async def first_tokens():
        async with Site(H100_TUNED, own=True) as site:
            backlog = asyncio.create_task(site.backlog(1000))
            letters = await asyncio.gather(*(site.letter(45) for _ in range(5)))
            await backlog
            return [letter.first_token for letter in letters]

    assert max(run_virtually(first_tokens())) <= 3


def test_a_letter_that_comes_with_others_is_not_overtaken_by_every_later_file():
    async def letter_and_last_file():
        async with Site(CARD_24_GB, own=True) as site:
            backlog = asyncio.create_task(site.backlog(200, each=200))
            files = asyncio.gather(*(site.letter(second, LENGTHS[:5]) for second in range(2, 100, 2)))
            *_, letter = await asyncio.gather(*(site.letter(20.5) for _ in range(3)))
            await backlog
            return letter, (await files)[-1]

    letter, last_file = run_virtually(letter_and_last_file())
    assert 20.5 + letter.first_token < (98 + last_file.first_token) / 3


def test_a_backlog_that_comes_in_bursts_of_short_files_is_read_as_fast_as_any():
    async def rate():
        async with Site(H100_TUNED, own=True) as site:
            lengths, began = itertools.cycle(LENGTHS), asyncio.get_running_loop().time()
            files = ((second, [next(lengths), next(lengths)]) for second in range(0, 100, 2) for _ in range(10))
            await asyncio.gather(*itertools.starmap(site.letter, files))
            return 1000 / (asyncio.get_running_loop().time() - began)

    assert run_virtually(rate()) >= 0.95 * simulate(H100_TUNED, 1000, own=True).rate


def test_a_letter_every_20_seconds_costs_the_backlog_less_than_a_sixth():
    busy = simulate(H100_TUNED, 1000, letters_at=range(20, 130, 20), own=True)
    assert busy.rate >= 5 / 6 * 1.25 * OLMOCR_PIPELINE
    assert max(letter.read for letter in busy.letters) <= 25 - SETTLING


def test_our_own_vllm_is_filled_as_fast_as_it_can_read_prompts():
    async def running_after(seconds):
        async with Site(H100_TUNED, own=True) as site:
            backlog = asyncio.create_task(site.backlog(400))
            await asyncio.sleep(seconds)
            running = site.gpu.running
            await backlog
            return running

    assert run_virtually(running_after(5)) >= 0.9 * 5 * 12.8  # The real card read 512 prompts in 40 s.


@pytest.mark.parametrize("scale", [0.25, 2])
def test_the_batch_follows_the_length_of_the_replies(scale):
    outcome = simulate(CARD_24_GB, 400, lengths=[int(scale * length) for length in LENGTHS], own=True)
    assert outcome.fullest_cache >= 0.85
    assert outcome.preemptions <= 4


def test_max_concurrency_bounds_the_batch_with_its_letters():
    assert (
        95 <= simulate(H100_TUNED, 300, letters_at=[15, 15, 15, 16], own=True, max_concurrency=100).largest_batch <= 100
    )


# What release 0a46381 did in the same runs: our pages a second, other clients', and a letter's mean seconds.
@pytest.mark.parametrize(
    ("profile", "pages", "site", "rate", "others_rate", "seconds"),
    [
        pytest.param(CARD_24_GB, 300, {"own": True}, 1.335, 0, 59.0, id="24 GB"),
        pytest.param(replace(CARD_24_GB, cache_tokens=25_000), 100, {"own": True}, 0.510, 0, 20.0, id="a tiny cache"),
        pytest.param(replace(CARD_24_GB, slots=4), 50, {"own": True}, 0.262, 0, 16.5, id="4 slots"),
        pytest.param(replace(CARD_24_GB, slots=16), 150, {}, 0.793, 0, 20.0, id="16 slots"),
        pytest.param(CARD_24_GB, 200, {"metrics": False}, 0.704, 0, 17.8, id="no metrics"),
        pytest.param(replace(CARD_24_GB, slots=16), 100, {"others": 8}, 0.448, 0.372, 24.9, id="16 slots, shared"),
        pytest.param(CARD_24_GB, 150, {"others": 30}, 0.645, 0.718, 56.1, id="24 GB, shared"),
    ],
)
def test_small_and_shared_servers_are_served_as_well_as_they_were(profile, pages, site, rate, others_rate, seconds):
    outcome = simulate(profile, pages, letters_at=range(20, 161, 20), **site)
    assert outcome.rate + outcome.others_rate >= 0.97 * (rate + others_rate)
    assert outcome.rate >= 0.95 * rate
    assert statistics.mean(letter.read for letter in outcome.letters) <= seconds + 2


def test_a_shared_cache_is_not_overfilled_and_the_backlog_does_not_give_way_to_other_clients():
    alone = simulate(H100_TUNED, 600, others=200)
    with_letters = simulate(H100_TUNED, 600, letters_at=range(20, 81, 20), others=200)
    assert alone.preemptions == with_letters.preemptions == 0
    assert with_letters.rate >= 0.95 * alone.rate
