import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.simulated_votes import POINTS, llmfao
from paddock import query
from paddock.adapters.warehouse import store
from paddock.domain.arena.style import FEATURES, style_of
from paddock.domain.errors import NotFound, Refused
from paddock.services.arena import ratings
from paddock.services.arena.standings import arena_leaderboard, categories
from paddock.services.arena.votes import Reading, import_votes
from paddock.services.warehouse.publish import refresh_ratings
from paddock.web.serving.app import create_app
from tests.command_line import paddock, paddock_json
from tests.sample_votes import board, cast, import_rows, voided

LLMFAO = Path(__file__).resolve().parents[4] / "shared/data/battles"
TAGGED = "model_a,model_b,winner,tags"
REPLIES = {
    "# One\r\n## Two\n#hashtag\n    # indented": (2, 0, 0),
    "1. a\n2) b\n  - c\n* d\n-e\n3.14\n- ": (0, 4, 0),
    "**a** and __b__, but not **c\nd** or ****": (0, 0, 2),
    "```py\n# comment\n- x ** y ** z\n```\n# Title\n```\n# never closed": (1, 0, 0),
}


def import_frame(platform, rows, name="votes.jsonl"):
    file = platform.home.root.parent / name
    getattr(pl.DataFrame(rows), "write_parquet" if name.endswith("parquet") else "write_ndjson")(file)
    import_votes(platform, file, "default", Reading())
    refresh_ratings(platform, "default")


def test_markdown_counts_the_same_in_an_import_as_in_a_battle(platform):
    import_frame(platform, [{"a": "x", "b": "y", "winner": "a", "reply_a": reply, "reply_b": "-"} for reply in REPLIES])
    assert query("SELECT headers_a, lists_a, bold_a FROM battles ORDER BY battle_id").rows() == list(REPLIES.values())
    assert [tuple(style_of([reply]).values())[1:] for reply in REPLIES] == list(REPLIES.values())


def test_an_imports_own_counts_come_before_its_replies_and_a_bad_one_is_named(platform):
    header = "model_a,model_b,winner,tokens_a,tokens_b,header_count_a,header_count_b,response_a,response_b"
    import_rows(platform, "x,y,a,7,9,3,0,**bold**,plain", "x,y,b,7,9,0,0,plain,plain", header=header)
    assert query("SELECT length_a, headers_a, bold_a FROM battles ORDER BY battle_id").rows() == [(7, 3, 1), (7, 0, 0)]
    assert board(platform)["x"].style_controlled_rating < 1000 == board(platform)["x"].celo_rating
    with pytest.raises(Refused, match='line 2: header_count_b is "many"'):
        import_rows(platform, "x,y,a,7,9,3,many,,", header=header)


@pytest.mark.skipif(not LLMFAO.is_dir(), reason="the LLMFAO votes are not beside this checkout")
def test_on_llmfao_style_control_is_within_a_point_of_a_plain_logistic_regression(platform):
    import_frame(platform, votes := llmfao(LLMFAO))
    rows = board(platform)
    names, design = list(rows), np.zeros((len(votes), len(rows) + len(FEATURES)))
    for row, vote in zip(design, votes, strict=True):
        row[names.index(vote["left"])], row[names.index(vote["right"])] = 1, -1
        replies = [vote[side].replace("\r\n", "\n") for side in ("reply_a", "reply_b")]
        a, b = (np.array([len(text.strip(" ")), *list(style_of([text]).values())[1:]]) for text in replies)
        row[len(names) :] = (a - b) / np.maximum(a + b, 1) * bool(a[0] and b[0])
    score = np.array([{"left": 1, "right": 0, "tie": 0.5}[vote["winner"]] for vote in votes])

    def loss(weights):
        margin = design @ weights
        return (np.logaddexp(0, margin) - score * margin).sum(), design.T @ (expit(margin) - score)

    theirs = minimize(loss, np.zeros(design.shape[1]), jac=True).x[: len(names)] * POINTS
    ours = np.array([row.style_controlled_rating for row in rows.values()])
    assert len(ours) == 59 and ours - ours.mean() == pytest.approx(theirs - theirs.mean(), abs=1)


@pytest.mark.parametrize(
    ("tags", "name"),
    [
        ("code, it's  hard;code", "votes.jsonl"),
        ("it's hard|code|", "votes.jsonl"),
        (json.dumps(["code", "it's hard"]), "votes.jsonl"),
        (str(["code", "it's hard"]), "votes.jsonl"),
        (["it's hard", "code", None], "votes.jsonl"),
        (["it's hard", "code"], "votes.parquet"),
    ],
)
def test_tags_are_read_as_a_list_or_as_text(platform, tags, name):
    vote = {"model_a": "x", "model_b": "y", "winner": "tie"}
    import_frame(platform, [{**vote, "tags": tags}, {**vote, "tags": type(tags)()}], name)
    assert query("SELECT tags FROM battles ORDER BY battle_id").rows() == [(["code", "it's hard"],), (None,)]
    assert categories(platform, "default") == ["code", "it's hard"]


def test_a_category_is_rated_as_its_battles_alone_would_be_and_shown_everywhere(platform):
    code = [*["x,y,a"] * 6, *["x,y,b"] * 2, "y,z,tie"]
    import_rows(platform, *(f"{row},code" for row in code), *["x,y,b,<poetry>"] * 20, "w,x,tie,", header=TAGGED)
    import_rows(platform, *code, arena="alone")
    expected = [(row.submission_id, row.celo_rating, row.rating_low) for row in arena_leaderboard(platform, "alone")]
    portal = TestClient(create_app(platform), "http://localhost")
    for rows in (
        paddock_json("leaderboard", "arena", "default", "--category", "code"),
        portal.get("/api/v1/arenas/default/leaderboard?category=code").json()["items"],
        query("FROM category_leaderboard WHERE category = 'code' ORDER BY rank, submission_id").to_dicts(),
    ):
        assert [(row["submission_id"], row["celo_rating"], row["rating_low"]) for row in rows] == expected
    assert query("SELECT count(*) FROM arena_leaderboard WHERE arena = 'default'").item() == 4
    page = portal.get("/arenas/default?category=<poetry>").text
    assert "&lt;poetry&gt;" in page and "<poetry>" not in page and page.count('battles">20<') == 2
    assert (
        'It has "<poetry>", "code"' in paddock("leaderboard", "arena", "default", "--category", "Code", expect=1).stderr
    )


def test_a_category_follows_new_votes_and_voids_and_only_the_largest_are_rated(platform, monkeypatch):
    monkeypatch.setattr(ratings, "MOST_CATEGORIES", 2)
    import_rows(platform, "x,y,a,one", "x,y,b,one|two", "x,y,tie,two|three", header=TAGGED)
    assert categories(platform, "default") == ["one", "two"]
    cast(platform, "x", "y", times=3, tags=("three",), voter="ada")
    refresh_ratings(platform, "default")
    assert [row.num_wins for row in arena_leaderboard(platform, "default", category="three")] == [3, 0]
    voided(platform, "import", "1"), voided(platform, "voter", "ada")
    assert query("FROM category_leaderboard").is_empty()
    with pytest.raises(NotFound, match="None of its rated battles has a tag"):
        arena_leaderboard(platform, "default", category="one")


def test_files_from_before_a_column_are_read_and_merged_with_those_that_have_it(platform, monkeypatch):
    import_rows(platform, "x,y,a")
    [old] = (platform.home.root / "warehouse/battles").rglob("*.parquet")
    narrow = pl.read_parquet(old)[:, :13]
    old.unlink()
    narrow.write_parquet(old)
    monkeypatch.setattr(store, "FILES_PER_TIER", 2)
    import_rows(platform, "x,y,b,code", header=TAGGED)
    assert query("SELECT tags FROM battles ORDER BY battle_id").rows() == [(None,), (["code"],)]
