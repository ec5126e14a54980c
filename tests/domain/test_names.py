import pytest

from paddock.domain.errors import Refused
from paddock.domain.names import submitter_name


def test_two_spellings_of_one_name_are_one_submitter():
    assert submitter_name(" Zoe\u0308 ") == "Zoë"


@pytest.mark.parametrize("name", [" ", "a\nb", "a\u200bb", "a" * 101])
def test_a_name_that_cannot_be_shown_is_refused(name):
    with pytest.raises(Refused, match="1 to 100 printable"):
        submitter_name(name)
