import pytest

from paddock.domain.errors import Refused
from paddock.domain.text import decode, printable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, end):
    assert decode(f"first{end}café{end}".encode(encoding), "x") == "first\ncafé\n"


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_another_encoding_is_refused_with_its_line(mark):
    with pytest.raises(Refused, match=r"x is not UTF-8 or UTF-16 text \(line 2\)"):
        decode(mark + "first\nété".encode("cp1252"), "x")


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\u202e\r\n") == "é\\x1b[2J\\u202e\\r\n"
