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


ENGLISH = "Whoever leaves their boat unattended for longer than three weeks will find it moved across the outer basin."


@pytest.mark.parametrize(
    "text",
    [
        ENGLISH,
        "Die Herbststürme verursachten zwischen Deutschland und Österreich schwerste Schäden an Frachtschiffen.",
        "Ve čtvrtek přišel prudký vítr, strhl střechu přístavní správy a zmrzlý déšť skrz ni pršel dovnitř.",
        "Cảng mở cửa lúc bảy giờ sáng, thuyền trưởng phải trình báo trước khi hàng được chuyển xuống trong ngày.",
        "Сервер порта понимает протоколы HTTP, SMTP, SNMP, DHCP, RTSP, SFTP и HTTPS без дополнительной настройки.",
        "\n".join(f"{n} 1,{n}04.50 Mbps -0.{n} GmbH" for n in range(30)),
    ],
)
def test_any_language_and_a_page_of_numbers_are_sound(text):
    assert usable(text) == text


@pytest.mark.parametrize("shift", [-29, -1, 1, 3])
def test_a_shifted_alphabet_is_no_text(shift):
    assert usable("".join(chr(ord(letter) + shift) if letter.isalpha() else letter for letter in ENGLISH)) == ""


def test_cyrillic_that_is_taken_for_latin_is_no_text():
    assert usable("Каждый капитан обязан явиться туда перед выгрузкой".encode("cp1251").decode("latin-1")) == ""
