from olmwatch.lanes.silence import LONGEST_EXCUSE, Silence


def test_time_in_the_servers_queue_does_not_count():
    silence = Silence(10)
    running, queued = silence.take_off(0, others=0), silence.take_off(0.1, others=1)
    silence.excuse_queued([running, queued], waiting=1, now=9)
    assert silence.is_stuck(running, 11)
    assert not silence.is_stuck(queued, 11)


def test_a_request_that_a_later_one_has_overtaken_is_not_in_the_queue():
    silence = Silence(10)
    lost, later = silence.take_off(0, others=0), silence.take_off(5, others=1)
    silence.hear(later, 6)
    silence.excuse_queued([lost, later], waiting=3, now=9)
    assert silence.is_stuck(lost, 10)


def test_a_queue_that_never_moves_is_not_believed_for_ever():
    silence = Silence(10)
    flight = silence.take_off(0, others=0)
    for now in range(10 * LONGEST_EXCUSE + 11):
        silence.excuse_queued([flight], waiting=1, now=now)
    assert silence.is_stuck(flight, now)
