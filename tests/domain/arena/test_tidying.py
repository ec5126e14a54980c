from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.domain.arena.tidying import Tidier, tidy

SPECIAL = ["<|end|>", "</s>"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*SPECIAL, "a", " ", "\n", "<b>", "< "])), st.integers(1, 9))
def test_the_pieces_add_up_to_the_tidy_reply_wherever_it_is_cut(parts, size):
    text, tidier = "".join(parts), Tidier(SPECIAL)
    pieces = [tidier.add(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join([*pieces, tidier.rest()]) == tidy(text, SPECIAL)


def test_plain_text_is_not_held_back():
    assert list(map(Tidier(SPECIAL).add, [" Hi", " there ", "</", "b>"])) == ["Hi", " there", "", " </b>"]
