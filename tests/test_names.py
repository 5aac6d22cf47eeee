import os
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from olmwatch import names

_pieces = st.one_of(st.text(max_size=8).map(str.encode), st.binary(max_size=4), st.sampled_from([b".pdf", b".", b"-2"]))
any_name = (
    st.builds(lambda piece, times, rest: piece * times + b"".join(rest), _pieces, st.integers(1, 99), st.lists(_pieces))
    .map(lambda raw: os.fsdecode(re.sub(b"[/\0]", b"_", raw)[-255:]))
    .filter(bool)
)
suffixes = st.sampled_from(["", ".md", ".json", ".tar.gz.error.txt"])


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("a.PDF", "a"),
        ("a.b.jpeg", "a.b"),
        ("a.tar.gz", "a"),
        ("a.7z", "a"),
        ("a", "a"),
        ("a.", "a."),
        (".pdf", ".pdf"),
        ("Letter 24.12.2025", "Letter 24.12.2025"),
        ("Dr. Who", "Dr. Who"),
        ("a.pdf\n", "a.pdf\n"),
    ],
)
def test_only_what_looks_like_an_extension_is_dropped(name, stem):
    assert names.split(name)[0] == stem


@given(any_name)
def test_splitting_loses_nothing_and_leaves_a_stem(name):
    stem, extension = names.split(name)
    assert stem and stem + extension == name


@given(any_name, st.integers(1, 10**6), suffixes)
def test_a_numbered_name_fits_and_is_cut_no_more_than_it_must_be(stem, number, suffix):
    tail = f"-{number}" if number > 1 else ""
    chosen = names.numbered(stem, number, suffix)
    kept = chosen.removesuffix(tail)
    assert chosen == kept + tail and stem.startswith(kept)
    assert len(os.fsencode(chosen + suffix)) <= 255
    assert kept == stem or len(os.fsencode(stem[: len(kept) + 1] + tail + suffix)) > 255


@given(any_name, suffixes)
def test_further_numbers_never_repeat_a_name(stem, suffix):
    assert len({names.folded(names.numbered(stem, number, suffix)) for number in (2, 3, 9, 10, 22, 100)}) == 6


@given(any_name)
def test_a_plain_name_suits_windows_and_is_final(name):
    plain = names.plain(name)
    assert re.fullmatch(r'[^\0-\x1f<>:"/\\|?*]*[^. ]', plain) and plain.isascii()
    assert names.plain(plain) == plain


@given(st.text(), st.sampled_from(["NFC", "NFD"]))
def test_case_and_unicode_form_do_not_tell_names_apart(name, form):
    assert names.folded(unicodedata.normalize(form, name.lower())) == names.folded(name)


@given(any_name)
def test_any_name_can_be_shown_on_one_line_of_utf8(name):
    shown = names.one_line(name)
    assert len(shown.splitlines()) == 1
    assert not {unicodedata.category(character) for character in shown} & {"Cc", "Cs"}
    assert names.as_unicode(name).encode()
    assert shown == name or not name.isprintable()
