"""Votes for tests."""

from paddock.adapters.clock import now
from paddock.domain.arena.records import Void, Vote
from paddock.services.arena.standings import arena_leaderboard
from paddock.services.arena.votes import Reading, import_votes, record_votes, void
from paddock.services.warehouse.publish import refresh_ratings


def import_rows(platform, *rows, header="model_a,model_b,winner", arena="default", **reading):
    (file := platform.home.root.parent / "votes.csv").write_text("\n".join([header, *rows, ""]))
    done = import_votes(platform, file, arena, Reading(**reading))
    refresh_ratings(platform, arena)
    return done


def cast(platform, model_a, model_b, outcome="model_a", times=1, arena="default", source="human", **more):
    vote = Vote(arena=arena, model_a=model_a, model_b=model_b, outcome=outcome, source=source, voted_at=now(), **more)
    with platform.ledger.write() as db:
        record_votes(db, [vote] * times)


def voided(platform, kind, value, arena="default", **options):
    void(platform, Void(arena=arena, kind=kind, value=value, voided_at=now()), **options)
    refresh_ratings(platform, arena)


def board(platform, arena="default", judged_by="people"):
    return {row.submission_id: row for row in arena_leaderboard(platform, arena) if row.judged_by == judged_by}
