"""The API's own bodies. The client uses them too, so this module imports nothing heavy."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from paddock.domain.arena.feedback import MAX_COMMENT, MAX_TAGS
from paddock.domain.arena.records import Arena, Model, Outcome
from paddock.domain.arena.settings import Eligibility
from paddock.domain.contest.records import Patch
from paddock.domain.frozen import Frozen
from paddock.domain.portal.access import MAX_VOTER, Role

API = "/api/v1"
MOST_IN_A_PAGE = 500


class Me(Frozen):
    name: str
    role: Role


class ArenaSummary(Frozen):
    """An arena in brief. `last_battle` is the id of its latest vote. Ids rise across all arenas."""

    name: str
    last_battle: int
    eligibility: Eligibility
    judge_is_stand_in: bool
    keeps_conversations: bool = Field(default=False, description="If so, submitters can read them. Tell your voters.")
    categories: tuple[str, ...] = Field(default=(), description="The tags that have a leaderboard.")

    @classmethod
    def of(cls, arena: Arena, categories: Sequence[str] = ()) -> "ArenaSummary":
        stand_in = bool(arena.settings.judge and arena.settings.judge.is_stand_in)
        return cls(
            name=arena.name,
            last_battle=arena.last_battle,
            eligibility=arena.settings.eligibility,
            judge_is_stand_in=stand_in,
            keeps_conversations=arena.settings.keep_conversations,
            categories=tuple(categories),
        )


class Why(Frozen):
    reason: str | None = Field(default=None, max_length=500, description="For a model's log.")


class Changed(Frozen):
    id: str
    status: str
    reason: str | None

    @classmethod
    def of(cls, submission: Patch | Model) -> "Changed":
        return cls(id=submission.id, status=submission.status, reason=submission.reason)


class SealedEntry(Frozen):
    sealed_hash: str = Field(max_length=200, description="The SHA-256 over the campaign, the author and the file.")
    url: str | None = Field(default=None, description="Where the file will be, if it is not to be uploaded.")
    submitter: str | None = Field(default=None, max_length=200)
    hotkey: str | None = Field(default=None, max_length=200)
    signature: str | None = Field(default=None, max_length=200)
    payment_tx: str | None = Field(default=None, max_length=200, description="A hash, or BLOCK-INDEX.")
    commit_block: int | None = None


class Entered(Frozen):
    id: str
    arena: str
    status: str
    new: bool = True


class Choice(Frozen):
    outcome: Outcome
    voter: str | None = Field(default=None, min_length=1, max_length=MAX_VOTER, description="The app's own user.")
    comment: str | None = Field(default=None, max_length=MAX_COMMENT, description="For the two models' submitters.")
    tags: tuple[str, ...] = Field(default=(), max_length=MAX_TAGS, description="The battle's categories.")

    @field_validator("voter")
    @classmethod
    def _printable(cls, voter: str | None) -> str | None:
        if voter and not voter.isprintable():
            raise ValueError("Use printable characters and plain spaces, such as a user's id")
        return voter


class NextTurn(Frozen):
    message: str = Field(min_length=1)
    turn: int | None = Field(default=None, ge=2, description="Its number. With it, a repeat is answered only once.")


class Problem(Frozen):
    message: str
    field: str | None


class Failure(Frozen):
    error: Problem
