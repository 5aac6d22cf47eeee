import pytest

from olmwatch.pages.text_layer import usable


@pytest.mark.parametrize("text", ["Où, déjà?", "हिन्दी", "合計：４２円", "Index " + "." * 60 + " 7", "($1.50)", "a\nb"])
def test_honest_text_is_kept(text):
    assert usable(text) == text


@pytest.mark.parametrize("text", ["\1\3\4\5 a", "\ufffd\ufffd total", "\ue001\ue002\ue003", '!"#$%& \'()+,!# 0"1'])
def test_the_codes_of_a_font_without_a_map_are_no_text(text):
    assert usable(text) == ""


def test_a_stray_code_costs_only_itself():
    assert usable("\uf0b7 The first point of several is that hy\x02phens go.\r\n") == (
        "The first point of several is that hyphens go."
    )
