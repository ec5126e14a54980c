import json

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from benchmarks.simulated_votes import crowd
from paddock import query
from paddock.cli.main import app
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.errors import NotFound, Refused
from paddock.services.arena import ratings, votes
from paddock.services.arena.submissions import submit_model
from paddock.services.warehouse.publish import refresh_ratings
from tests.sample_votes import board, cast, import_rows, voided


def test_the_same_votes_twice_change_nothing_while_equal_rows_are_separate_votes(platform):
    assert import_rows(platform, "x,y,model_a", "x,y,model_a", "x,y,tie").imported == 3
    before = board(platform)
    again = import_rows(platform, "x;y;draw", "x;y;left", "x;y;left", header="\ufeffLeft;Right;Winner")
    assert (again.imported, again.already_imported, board(platform)) == (0, 3, before)
    assert query("SELECT battle_id, source FROM battles").rows() == [(n, "imported") for n in (1, 2, 3)]


def test_the_same_file_read_another_way_is_refused_and_a_judges_equal_votes_are_its_own(platform):
    import_rows(platform, "x,y,a", "x,y,same", skip_bad=True)
    for reading in ({"outcomes": {"same": "tie"}}, {"skip_bad": True, "model_judged": True}):
        with pytest.raises(Refused, match="void --import 1"):
            import_rows(platform, "x,y,a", "x,y,same", **reading)
    assert import_rows(platform, "x,y,left", model_judged=True).imported == 1


def test_a_new_model_does_not_inherit_an_imported_namesakes_battles(platform):
    import_rows(platform, "org-m_v1,y,a")
    assert submit_model(platform, ModelSubmission(model_repo="org/m"), "default", "ada").id == "org-m_v2"


def test_a_bad_row_imports_nothing_unless_it_is_skipped(platform):
    with pytest.raises(Refused, match=r'line 3.*"maybe"'):
        import_rows(platform, "x,y,tie", "x,y,maybe", arena="new")
    with pytest.raises(NotFound):
        board(platform, "new")
    done = import_rows(platform, "x,y,tie", "x,y,maybe", "x,x,tie", arena="new", skip_bad=True)
    assert (done.imported, done.skipped) == (1, 2)


def test_arenas_and_judges_are_rated_apart(platform):
    import_rows(platform, "x,y,model_a", "x,y,tie")
    import_rows(platform, "x,y,model_b", "x,y,model_b", "x,y,tie", model_judged=True)
    import_rows(platform, "x,z,tie", arena="other")
    cast(platform, "x", "y", "model_b", source="model_judged")
    refresh_ratings(platform, "default")
    boards = (board(platform), board(platform, judged_by="model"), board(platform, "other"))
    assert [(rows["x"].num_battles, rows["x"].num_wins) for rows in boards] == [(2, 1), (4, 0), (1, 0)]


def test_a_voided_voters_votes_stay_on_record_and_do_not_count_now_or_later(platform):
    import_rows(platform, "x,y,model_a,ada", "x,y,model_b,o'b", "x,y,tie,", header="model_a,model_b,winner,voter")
    cast(platform, "x", "y", arena="default", voter="grace")
    import_rows(platform, "x,y,model_b,o'b", header="model_a,model_b,winner,voter", arena="other")
    voided(platform, "voter", "o'b")
    cast(platform, "y", "x", voter="o'b")
    refresh_ratings(platform, "default")
    assert (board(platform)["x"].num_battles, board(platform)["x"].num_losses) == (3, 0)
    assert query("SELECT arena, count(*) FROM battles WHERE voided GROUP BY ALL").rows() == [("default", 2)]
    assert query("SELECT battles FROM head_to_head WHERE arena = 'default' AND opponent = 'y'").item() == 3
    voided(platform, "voter", "o'b", undo=True)
    assert board(platform)["x"].num_losses == 2


def test_a_voided_import_can_be_made_again_and_never_counts_twice(platform):
    import_rows(platform, "x,y,model_a")
    voided(platform, "import", "1")
    assert board(platform) == {}
    assert import_rows(platform, "x,y,model_a").imported == 1
    with pytest.raises(Refused, match="count twice"):
        voided(platform, "import", "1", undo=True)


def test_votes_are_append_only(platform):
    cast(platform, "x", "y")
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), platform.ledger.write() as db:
        db.exec_driver_sql("DELETE FROM votes")


def battles(*words):
    return CliRunner().invoke(app, ["battles", *words])


def test_votes_past_the_most_competitors_are_refused_before_anything_is_stored(platform, monkeypatch):
    monkeypatch.setattr(votes, "MOST_COMPETITORS", 3)
    import_rows(platform, "x,y,a")
    stored = set(platform.objects.root.rglob("*"))
    with pytest.raises(Refused, match="would have 4 competitors, and the limit is 3"):
        import_rows(platform, "p,q,a", "x,q,a")
    assert set(platform.objects.root.rglob("*")) == stored and len(query("FROM imports")) == 1
    voided(platform, "import", "1")
    import_rows(platform, "p,q,a", "x,q,a")
    with pytest.raises(Refused, match="With import 1"):
        voided(platform, "import", "1", undo=True)


def test_an_import_that_cannot_be_rated_can_be_voided(platform, monkeypatch):
    def too_large(counts, *others, rate=ratings.rate):
        if "huge" in counts.names:
            raise MemoryError
        return rate(counts, *others)

    import_rows(platform, "x,y,a")
    monkeypatch.setattr(ratings, "rate", too_large)
    with pytest.raises(MemoryError):
        import_rows(platform, "x,huge,a")
    assert battles("void", "--import", "2").exit_code == 0 and board(platform).keys() == {"x", "y"}


def test_suspects_count_until_the_operator_has_seen_the_effect_and_voids_them(platform):
    picks = crowd(0, 5, 12, {"for_model": 2}, ally=1)
    cells = zip(picks.a, picks.b, picks.a_won, picks.voter, strict=True)
    rows = (f"m{a},m{b},{'a' if won else 'b'},v'{voter}" for a, b, won, voter in cells)
    import_rows(platform, *rows, "m0,m1,tie,once", "m0,m1,a,", header="model_a,model_b,winner,voter")
    cast(platform, "m0", "m1", times=50, source="model_judged", voter="a judge")
    voided(platform, "voter", "v'0")
    before = board(platform)["m1"].celo_rating
    marked = "SELECT voter, reason, model, voided FROM voters WHERE suspect ORDER BY voter"
    assert query(marked).rows() == [(voter, "for_model", "m1", False) for voter in ("v'12", "v'13")]
    assert query("SELECT count(*), min(votes) FROM voters").row(0) == (15, 1)

    first = json.loads(battles("voters", "--json").stdout)["moves"][0]
    assert "Picked m1 in" in battles("voters").stdout and board(platform)["m1"].celo_rating == before
    assert sorted(json.loads(battles("void", "--suspects", "--json").stdout)["voters"]) == ["v'12", "v'13"]
    assert first["submission_id"] == "m1" and before - 10 > first["new_rating"]
    assert board(platform)["m1"].celo_rating == pytest.approx(first["new_rating"], abs=1e-4)
    assert query(marked)["voided"].to_list() == [True, True] and "No voter" in battles("voters").stdout

    battles("void", "--suspects", "--undo")
    assert query("SELECT value FROM voids").rows() == [("v'0",)]
