"""The rows of the arena's tables. Each docstring and description becomes a comment in the catalog."""

from datetime import datetime

from pydantic import Field

from paddock.domain.arena.rows import Rated
from paddock.services.tables.shared_rows import Row


class BattleRow(Row):
    """One row for each vote. Rows are only ever added. Filter on source, or you mix people's votes with a model's."""

    battle_id: int = Field(description="Rises in the order in which votes were recorded.")
    arena: str = Field(description="The arena's name.")
    model_a: str = Field(description="One side's submission_id.")
    model_b: str = Field(description="The other side's submission_id.")
    outcome: str = Field(description="model_a, model_b or tie.")
    voted_at: datetime | None = Field(description="When the vote was cast, in UTC, if that is known.")
    recorded_at: datetime = Field(description="When it was cast here or imported, in UTC.")
    source: str = Field(description="human, imported or model_judged.")
    voter: str | None = Field(description="Who voted, if that is known. For a model judge, its repo.")
    length_a: int | None = Field(description="The length of a's replies: in characters, or as the import gave it.")
    length_b: int | None = Field(description="The length of b's replies.")
    import_id: int | None = Field(description="Joins to imports.")
    conversation: str | None = Field(description="The hash of the conversation in the object store, if it was kept.")
    headers_a: int | None = Field(description="The Markdown headers in a's replies, if they were counted.")
    headers_b: int | None = Field(description="Those in b's.")
    lists_a: int | None = Field(description="The items of Markdown lists in a's replies.")
    lists_b: int | None = Field(description="Those in b's.")
    bold_a: int | None = Field(description="The bold passages in a's replies.")
    bold_b: int | None = Field(description="Those in b's.")
    turns: int | None = Field(description="How often each side replied, if that is known.")
    tags: list[str] | None = Field(description="Its categories.")
    comment: str | None = Field(description="What the voter wrote for the two submitters.")
    prompt_id: str | None = Field(description="An import's name for the prompt. A long one is replaced by its MD5.")


class ImportRow(Row):
    """One row for each imported file of votes."""

    import_id: int = Field(description="Joins to battles.")
    arena: str = Field(description="The arena's name.")
    name: str = Field(description="The file's name.")
    file_hash: str | None = Field(description="The SHA-256 of its bytes.")
    battles: int = Field(description="The votes that it added.")
    imported_at: datetime = Field(description="When, in UTC.")


class VoidRow(Row):
    """One row for each voter or import whose votes are not counted."""

    arena: str = Field(description="The arena's name.")
    kind: str = Field(description="voter or import.")
    value: str = Field(description="The voter, or the import's id.")
    voided_at: datetime = Field(description="When, in UTC.")
    reason: str | None = Field(description="The operator's reason.")


class RatingHistoryRow(Rated):
    """One row for each competitor in each snapshot of an arena's ratings."""

    snapshot_id: int = Field(description="Rises with time.")
    rated_at: datetime = Field(description="When the ratings were fitted, in UTC.")
    arena_battles: int = Field(description="All the battles in that fit.")


class CategoryRow(Rated):
    """One row for each competitor in each category, rated by the battles with that tag alone."""

    category: str = Field(description="The tag. Ratings compare only within one.")
    rated_at: datetime | None = Field(default=None, description="When the ratings were fitted, in UTC.")


class VoterRow(Row):
    """One row for each person who voted. A mark is a reason to look, and voids nothing."""

    arena: str = Field(description="The arena's name.")
    voter: str = Field(description="Joins to battles.")
    votes: int = Field(description="Their votes, less those of voided imports.")
    suspect: bool = Field(description="Their votes are unlike the crowd's. At most 1 in 100 who vote alike is marked.")
    reason: str | None = Field(description="for_model, against_model, one_side or random: whichever fits best.")
    model: str | None = Field(description="The model that they are for or against.")
    evidence: str | None = Field(description="What they picked, beside what the crowd would.")
    log10_odds: float | None = Field(description="How much better cheating explains their votes. The mark is at 2.")
    voided: bool = Field(description="Whether the operator has voided them.")


class LatencyRow(Row):
    """One row for each number of concurrent clients in a model's latency profile."""

    submission_id: str = Field(description="Joins to submissions.")
    batch_size: int = Field(description="Concurrent clients.")
    throughput: float = Field(description="Replies a second.")
    latency_mean: float = Field(description="Mean seconds for a whole reply.")
    latency_p50: float = Field(description="Median seconds.")
    latency_p90: float = Field(description="p90 seconds.")


class ClassifiedRow(Row):
    """One row for each reply that an arena's classifier has read."""

    submission_id: str = Field(description="Joins to submissions.")
    position: int = Field(description="Counts the model's classified replies from 1.")
    prompt_line: int = Field(description="The prompt's line in the classifier's prompts.")
    text: str = Field(description="The reply.")
    harm: float = Field(description="The highest probability among the labels that fail a reply.")
    passed: bool = Field(description="Whether that is below the arena's threshold.")
