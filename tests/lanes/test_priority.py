from hypothesis import given
from hypothesis import strategies as st

from olmwatch.lanes.priority import OLDEST_SHARE, PriorityQueue, Rank, Size, Ticket

LARGE, SMALL = Rank(0, Size.LARGE), Rank(0, Size.SMALL)


def anything(*_):
    return True


def queue(*tickets):
    turns = PriorityQueue()
    for ticket in tickets:
        turns.join(ticket, ticket)
    return turns


def test_equals_go_oldest_first():
    turns = queue(*(Ticket(LARGE, age) for age in (3, 1, 4, 2, 6, 5)))
    assert [turns.take().age for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_the_urgent_overtake_but_the_oldest_keeps_its_share():
    old = Ticket(LARGE, 0)
    turns = queue(*[old] * 100, *(Ticket(SMALL, age) for age in range(1, 101)))
    taken = [turns.take() for _ in range(40)]
    assert taken[0].rank == SMALL
    assert taken.count(old) == 40 // OLDEST_SHARE


def test_an_urgent_newcomer_is_admitted_though_the_room_is_full():
    held = [(Ticket(LARGE, 0), 5000)]
    turns = queue(Ticket(LARGE, 1), Ticket(SMALL, 2))
    assert turns.admit(16, held, anything) == Ticket(SMALL, 2)
    assert turns.admit(16, held, anything) is None


def test_the_oldest_is_admitted_though_the_urgent_fill_the_room():
    held = [(Ticket(SMALL, age), 1) for age in range(1, 17)]
    turns = queue(Ticket(SMALL, 17), Ticket(LARGE, 0))
    assert turns.admit(16, held, anything) == Ticket(LARGE, 0)
    assert turns.admit(16, held, anything) is None


@given(st.lists(st.none() | st.tuples(st.integers(0, 2), st.integers(0, 50)), max_size=300))
def test_whatever_joins_is_taken_exactly_once(steps):
    turns, joined, taken = PriorityQueue(), [], []
    for number, step in enumerate(steps):
        if step is not None:
            turns.join(Ticket(Rank(0, step[0]), step[1]), number)
            joined.append(number)
        elif turns:
            taken.append(turns.take())
    assert sorted(taken + [turns.take() for _ in range(len(turns))]) == joined
