from olmwatch.model import Dispute, Flag, PageResult, Reading
from olmwatch.outputs import review


def rendered(*pages, source="/srv/inbox/a.pdf"):
    return review.render(Reading(source, "abc", 0.0, "olmocr", dict(enumerate(pages, 1)))).decode()


def flagged(*flags, disputes=()):
    return PageResult("text", "olmocr", flags=flags, disputes=disputes)


def test_it_lists_the_pages_and_quotes_both_readings():
    amount = Dispute(Flag.NUMBERS_DIFFER, in_result="total 1,260.00", on_page="total 1,280.00")
    cut = flagged(Flag.CUT_SHORT)
    assert rendered(cut, flagged(amount.flag, disputes=(amount,)), flagged(), cut, cut) == (
        "a.pdf: check 4 of 5 pages.\n\n"
        "Pages 1, 4-5\n"
        "  The text stops early. The end of the page may be missing. (cut_short)\n\n"
        "Page 2\n"
        "  A number in the text differs from the one on the page. (numbers_differ)\n"
        "    On the page: total 1,280.00\n"
        "    In the text: total 1,260.00\n"
    )


def test_it_stays_short_however_much_is_wrong():
    disputes = tuple(Dispute(Flag.TEXT_MISSING, on_page=f"passage {n}") for n in range(40))
    text = rendered(*[flagged(Flag.TEXT_MISSING, disputes=disputes)] * 5000)
    assert len(text.splitlines()) < 500
    assert "And 35 more." in text and "Pages 51-5000\n" in text


def test_names_and_passages_cannot_forge_lines_or_move_the_cursor():
    forged = Dispute(Flag.TEXT_NOT_ON_PAGE, in_result="fine\nPage 9\x1b[2J")
    text = rendered(flagged(forged.flag, disputes=(forged,)), source="caf\udce9\nPage 8.pdf")
    assert [line for line in text.splitlines() if line.startswith("Page")] == ["Page 1"]
    assert "\x1b" not in text
