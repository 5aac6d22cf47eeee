from hypothesis import given
from hypothesis import strategies as st

from olmwatch.lanes.vllm.transcript import LINES_KEPT, LONGEST_LINE, Transcript


def test_progress_bars_colours_and_bad_bytes_become_plain_lines():
    output = b"\x1b[1;36m(APIServer pid=7)\x1b[0;0m hello\n\n 10%\r 20%\r\n\xff\x07!\nunfinished"
    assert Transcript().add(output) == ["(APIServer pid=7) hello", " 10%", " 20%", "\ufffd!"]


def test_endless_output_takes_bounded_memory():
    transcript = Transcript()
    for _ in range(100):
        assert transcript.add(b"x" * 10_000) == []
    assert transcript.add(b"\nnext\n") == ["x" * LONGEST_LINE, "next"]
    transcript.add(b"line\n" * 2 * LINES_KEPT)
    assert len(transcript.lines) == LINES_KEPT


def test_repeating_itself_at_a_later_time_is_not_news():
    transcript = Transcript()
    for minute in range(10, 20):
        transcript.add(b"(EngineCore pid=7) INFO 12-25 09:%d:00 [shm_broadcast.py:501] No available block\n" % minute)
    assert transcript.news == 1
    transcript.add(b"model.safetensors: 10%\rmodel.safetensors: 11%\r")
    assert transcript.news == 3


@given(st.lists(st.text("aé \r\n\x1b[m").map(str.encode) | st.binary()), st.integers(1, 9))
def test_lines_do_not_depend_on_how_the_output_arrives(parts, size):
    output, transcript = b"".join(parts), Transcript()
    pieces = [line for start in range(0, len(output), size) for line in transcript.add(output[start : start + size])]
    assert pieces == Transcript().add(output)
