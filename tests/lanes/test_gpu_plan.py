import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from olmwatch.engines.protocol import Serving
from olmwatch.errors import SettingsError
from olmwatch.lanes.gpu_plan import GpuGroup, GpuPlan, plan_gpus
from olmwatch.lanes.gpus import Gpu
from olmwatch.settings.schema import GIB, MIB, ServerSettings

SERVING = Serving(model="org/model", served_name="model", max_model_len=16384, memory_needed=11 * GIB)


def card(index, total=24, free=None):
    free = total - 0.3 if free is None else free
    return Gpu(index, f"GPU-a{index}b2c3d4-0000", "RTX", int(total * GIB), int(free * GIB))


FOUR = [card(index) for index in range(4)]


def plan(found=FOUR, wanted=None, visible=None, **settings):
    environ = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    return plan_gpus(found, wanted, environ, ServerSettings(**settings), SERVING)


def ids(plan):
    return [",".join(group.ids) for group in plan.groups]


@pytest.mark.parametrize("wanted", [None, ["auto"]])
def test_each_idle_gpu_gets_its_own_server_with_vllms_default_share(wanted):
    assert plan(wanted=wanted) == GpuPlan([GpuGroup((str(index),)) for index in range(4)])


@pytest.mark.parametrize("found", [None, []])
def test_no_gpus_are_no_error(found):
    assert plan(found, visible="0", tensor_parallel_size=2) == GpuPlan()


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("2,0", ["2", "0"]),
        (" 1, 3 ", ["1", "3"]),
        ("1,1", ["1"]),
        ("GPU-a3b2c3d4-0000,GPU-A1", ["3", "1"]),
        ("MIG-1234", ["MIG-1234"]),
    ],
)
def test_cuda_visible_devices_chooses_by_index_or_uuid(visible, expected):
    assert ids(plan(visible=visible)) == expected


@pytest.mark.parametrize("visible", ["", "-1", "-1,0", "7", "GPU-a", "NoDevFiles", "²"])
def test_hidden_gpus_are_explained_and_are_not_busy(visible):
    hidden = plan(visible=visible)
    assert (hidden.groups, hidden.busy) == ([], False)
    assert "hides every GPU" in hidden.notes[0]


def test_cuda_visible_devices_ends_at_its_first_bad_entry():
    short = plan(visible="0,2,-1,1")
    assert ids(short) == ["0", "2"]
    assert "'-1'" in short.notes[0]


def test_named_gpus_win_over_the_environment_and_count_as_nvidia_smi_does():
    assert ids(plan(wanted=["0", "GPU-a1"], visible="3")) == ["0", "1"]


@pytest.mark.parametrize("name", ["4", "-1", "GPU-a", "GPU-f", "first", ""])
def test_a_name_for_no_single_gpu_is_refused_with_the_choices(name):
    with pytest.raises(SettingsError, match=r"does not name one GPU.*GPU 3 \(RTX\)"):
        plan(wanted=[name])


def test_a_gpu_that_is_named_twice_is_refused():
    with pytest.raises(SettingsError, match="twice"):
        plan(wanted=["1", "GPU-a1"])


def test_without_nvml_named_gpus_are_taken_as_given():
    assert plan(None, ["5", "GPU-x"]) == GpuPlan([GpuGroup(("5",)), GpuGroup(("GPU-x",))])


def test_parallel_sizes_group_gpus_and_the_rest_is_reported():
    assert ids(plan(tensor_parallel_size=2)) == ["0,1", "2,3"]
    assert ids(plan(tensor_parallel_size=2, data_parallel_size=2)) == ["0,1,2,3"]
    three = plan(tensor_parallel_size=3)
    assert ids(three) == ["0,1,2"]
    assert three.notes == ["GPU 3 is left over, because each vLLM takes 3."]


@pytest.mark.parametrize("how", [{"wanted": ["0"]}, {"visible": "0"}, {"found": None, "wanted": ["0"]}])
def test_too_few_gpus_for_the_parallel_size_are_refused(how):
    with pytest.raises(SettingsError, match="take 2 GPUs"):
        plan(**how, tensor_parallel_size=2)


def test_small_and_full_gpus_are_passed_over_with_a_reason():
    mixed = plan([card(0, total=8), card(1, free=3), card(2)])
    assert (ids(mixed), mixed.busy) == (["2"], False)
    assert "GPU 0 (RTX): it is too small, with 8.0 GiB of memory where the model needs 11.2 GiB" in mixed.notes[0]
    assert "GPU 1 (RTX): only 3.0 GiB of its memory is free" in mixed.notes[1]


@pytest.mark.parametrize("options", [{}, {"wanted": ["0", "1", "2"]}, {"tensor_parallel_size": 2}])
def test_a_plan_lists_the_gpus_that_its_notes_warn_of(options):
    found = [card(0, total=8), card(1, free=3), card(2)]
    made = plan(found, **options)
    assert made.noted == found[:2] == [gpu for gpu in found if any(str(gpu) in note for note in made.notes)]


def test_gpus_are_busy_only_if_they_could_otherwise_serve():
    assert plan([card(0, total=8), card(1, free=3)]).busy
    assert plan([card(0), card(1, free=3)], tensor_parallel_size=2).busy
    assert not plan([card(0, total=8, free=1)]).busy
    assert not plan([card(0, free=3)], visible="").busy


def test_named_gpus_are_never_passed_over():
    named = plan([card(0, total=8), card(1, free=3)], ["0", "1"])
    assert named.groups == [GpuGroup(("0",)), GpuGroup(("1",))]
    assert all("may not start" in note for note in named.notes)


def test_a_gpu_with_a_desktop_on_it_gets_a_share_that_fits():
    assert plan([card(0, free=20), card(1)]).groups == [GpuGroup(("0",), 0.8), GpuGroup(("1",))]
    assert plan([card(0), card(1, free=20)], tensor_parallel_size=2).groups == [GpuGroup(("0", "1"), 0.8)]


def test_an_idle_11_gb_card_is_too_small_and_not_busy():
    small = plan([card(0, total=11)])
    assert (small.groups, small.busy, len(small.unfit)) == ([], False, 1)
    assert "too small" in small.notes[0]


@pytest.mark.parametrize(
    ("total", "reserved", "used"), [(12288, 0, 0), (12288, 0, 350), (12282, 393, 2), (12227, 460, 2), (12288, 240, 500)]
)
def test_a_12_gb_card_gets_a_share_that_is_free_and_holds_the_model(total, reserved, used):
    gpu = Gpu(0, "GPU-a", "RTX", total * MIB, (total - reserved - used) * MIB, (8, 6), reserved * MIB)
    [group] = plan([gpu]).groups
    # olmOCR's weights take 9.4 GiB, the cache for one request 0.9, and activations the rest.
    assert 10.7 * GIB <= group.memory_utilization * gpu.usable_memory <= gpu.free_memory - 512 * MIB


def test_a_12_gb_card_with_a_large_desktop_is_passed_over_but_can_be_named():
    found = [card(0, total=12, free=11.1)]
    assert plan(found).busy
    assert "--gpus with a lower server.max_model_len" in plan(found).notes[0]
    assert plan(found, ["0"]).groups == [GpuGroup(("0",), 0.883)]


@pytest.mark.parametrize(
    ("capability", "engines"),
    [((7, 5), ["surya", "docling", "lightonocr-3"]), ((7, 0), ["docling"]), ((6, 1), ["cpu"])],
)
def test_a_card_that_is_too_old_for_the_weights_is_passed_over_or_refused_with_engines_that_suit(capability, engines):
    found = [replace(card(0), capability=capability), replace(card(1), capability=(8, 0)), card(2)]
    rest = {}, ServerSettings(), replace(SERVING, min_capability=(8, 0))
    mixed = plan_gpus(found, None, *rest)
    assert (ids(mixed), mixed.busy, mixed.unfit) == (["1", "2"], False, found[:1])
    assert re.findall(r"--engine ([\w-]+)", mixed.notes[0]) == engines
    with pytest.raises(SettingsError, match=r"GPU 0 \(RTX\) cannot run org/model: it has compute capability"):
        plan_gpus(found, ["1", "0"], *rest)
    assert ids(plan(found)) == ["0", "1", "2"]


def test_the_users_own_share_is_left_alone_and_must_be_free():
    assert plan([card(0, free=20)], gpu_memory_utilization=0.5).groups == [GpuGroup(("0",))]
    greedy = plan([card(0, free=20)], gpu_memory_utilization=0.9)
    assert greedy.busy
    assert "0.9 in server.gpu_memory_utilization" in greedy.notes[0]
    overruled = plan([card(0, free=20)], gpu_memory_utilization=0.5, extra_args="--gpu-memory-utilization 0.9")
    assert "0.9 in server.extra_args" in overruled.notes[0]


def test_a_gpu_that_does_not_report_its_memory_is_used():
    assert ids(plan([Gpu(0, "GPU-a", "GB10", None, None)])) == ["0"]


@given(st.lists(st.tuples(st.integers(4, 140), st.floats(0, 1)), min_size=2, max_size=8), st.integers(1, 2))
def test_vllm_would_accept_every_planned_gpu(cards, size):
    found = [card(index, total, total * free) for index, (total, free) in enumerate([(24, 1), (24, 1), *cards])]
    groups = plan(found, tensor_parallel_size=size).groups
    used = [(found[int(index)], group) for group in groups for index in group.ids]
    assert len({gpu for gpu, _ in used}) == len(used) == size * len(groups) > 0
    for gpu, group in used:
        assert gpu.free_memory - GIB // 2 >= (group.memory_utilization or 0.92) * gpu.total_memory
