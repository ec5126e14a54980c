import pytest

from paddock.domain.errors import Refused
from paddock.domain.text import decode, printable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, end):
    assert decode(f"first{end}café{end}".encode(encoding), "x") == "first\ncafé\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("word", ["un été", "€5", "ação", "ÉÀ", "a————b", "a\xa0\xa0\xa0\xa0b", "••••", "«été»"])
@pytest.mark.parametrize("times", [1, 200])
def test_text_is_read_right_however_many_of_its_letters_are_accented(encoding, word, times):
    text = "first\n" + f"{word},llama,tie\n" * times
    assert decode(text.encode(encoding), "x") == text


def test_utf_16_is_known_by_its_mark_alone():
    assert decode(("通义千问" * 100).encode("utf-16"), "x") == "通义千问" * 100


@pytest.mark.parametrize(
    "data",
    [b"first\n" + "Яндекс".encode("cp1251"), b"first\n" + "モデル名前".encode("sjis"), b"\xef\xbb\xbffirst\n\xe9t\xe9"],
)
def test_another_encoding_is_refused_with_its_line(data):
    with pytest.raises(Refused, match=r"x is not UTF-8 or UTF-16 text \(line 2\)"):
        decode(data, "x")


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\u202e\r\n") == "é\\x1b[2J\\u202e\\r\n"
