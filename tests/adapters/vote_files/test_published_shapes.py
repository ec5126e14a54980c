"""The shapes in which public arenas publish their votes."""

import json

import duckdb
import pytest


def test_replies_in_a_json_list_are_counted_as_their_text(read):
    read('model_a,model_b,winner,response_a,response_b\na,b,tie,"[""caf\\u00e9"", null, ""- x""]","[1, 2]"\n')
    assert read.rows("length_a, lists_a, length_b") == [(7, 1, 6)]


@pytest.mark.parametrize("form", ["votes.jsonl", "votes.parquet"])
def test_a_whole_conversation_gives_the_models_own_replies(read, form):
    plain = [{"role": role, "content": text} for role, text in (("user", "Hi there"), ("assistant", "**Yes**"))] * 2
    parts = [{"role": "assistant", "content": [{"type": "text", "text": "No"}, {"type": "image", "text": None}]}]
    row = {"model_a": "a", "model_b": "b", "winner": "model_a", "conversation_a": plain, "conversation_b": parts}
    (lines := read.folder / "votes.jsonl").write_text(json.dumps(row))
    duckdb.connect().read_json(str(lines)).write_parquet(str(read.folder / "votes.parquet"))
    read(None, form)
    assert read.rows("length_a, bold_a, length_b") == [(14, 2, 2)]


def test_a_winner_by_name_beside_a_column_for_ties(read):
    assert "line 2" in read.refusal("model_a,model_b,winner,both_equal\nx,y,,false\n")
    read("model_a_name,model_b_name,chosen_model_name,both_equal\nx,y,y,false\nx,y,,true\n")
    assert read.column("outcome") == ["model_b", "tie"]


def test_a_preference_from_one_to_two_is_read_only_between_generators(read):
    assert 'preference is "1.9"' in read.refusal("model_a,model_b,preference\nx,y,1.9\n")
    read("generator_1,generator_2,preference\n" + "".join(f"x,y,{n}\n" for n in (1, 1.04, 1.5, 1.97, 2.0)))
    assert read.column("outcome") == ["model_a", "model_a", "tie", "model_b", "model_b"]


def test_a_tie_may_say_its_kind(read):
    read("model_a,model_b,winner\nx,y,tie (inconsistent)\nx,y,Tie (both good)\n")
    assert read.column("outcome") == ["tie", "tie"]


@pytest.mark.parametrize(
    ("times", "is_dated"), [("45000 61400", False), ("12.5 3", False), ("45321.6 45322", True), ("1700000000", True)]
)
def test_the_time_spent_is_no_date(read, times, is_dated):
    found = read("model_a,model_b,winner,time\n" + "".join(f"x,y,tie,{each}\n" for each in times.split()))
    assert all(read.column("voted_at")) == ("voted_at" in found.columns) == is_dated
