"""How right the arena's statistics are: style control, the intervals of large arenas, voter screening and a judge.

    python -m benchmarks.arena FOLDER [coverage intervals voters]
    python -m benchmarks.arena FOLDER [crowd judge] --llmfao DIRECTORY [--peer PYTHON]

DIRECTORY holds llmfao-crowd.csv and llmfao-replies.jsonl. The peer is a Python that has arena-rank and scikit-learn.
"""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.simulated_votes import CHEATS, SHAPES, as_counts, crowd, llmfao, pairs, results, styled
from paddock.adapters.home import Home
from paddock.domain.arena import rating_information
from paddock.domain.arena.conversation import ChatRequest, Turn
from paddock.domain.arena.ratings import Anchors, rate
from paddock.domain.arena.screening import screen
from paddock.domain.arena.settings import ArenaSettings, Judge
from paddock.domain.arena.transcript import Conversation
from paddock.domain.scheduling.plan import Work
from paddock.services.arena.arenas import create_arena
from paddock.services.arena.engines import start_engines
from paddock.services.arena.judging import decide, served_judge
from paddock.services.arena.voters import moves_without
from paddock.services.arena.votes import Reading, import_votes
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from paddock.services.warehouse.arena_pages import judge_agreement, suspects
from paddock.services.warehouse.publish import refresh_ratings
from paddock.services.warehouse.query import run_query

_PEER = """
import json, sys
import numpy as np, pandas
from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
from arena_rank.utils.data_utils import ContextualPairDataset
from sklearn.linear_model import LogisticRegression

votes, features, found = pandas.read_csv(sys.argv[1]), ["length", "headers", "lists", "bold"], {}
sides = pandas.get_dummies(votes.model_a, dtype=float).sub(pandas.get_dummies(votes.model_b, dtype=float), fill_value=0)
design, score = np.hstack([sides, votes[features]]), votes.winner.map({"model_a": 1, "model_b": 0, "tie": 0.5})
plain = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10, max_iter=10_000)
plain.fit(np.vstack([design, design]), np.repeat([1, 0], len(votes)), np.concatenate([score, 1 - score]))
found["scikit-learn"] = dict(zip(sides.columns, plain.coef_[0] * 400 / np.log(10)))
for name, data, model in (
    ("arena-rank's defaults", {}, {}),
    ("arena-rank, unweighted", {"reweighted": False}, {}),
    ("arena-rank, also uncentred and unpenalised", {"reweighted": False, "normalize_features": False}, {"reg": 0}),
):
    pairs = ContextualPairDataset.from_pandas(votes, features, **data)
    fit = ContextualBradleyTerry(len(pairs.competitors), 4, **model).compute_ratings_and_cis(pairs)
    found[name] = dict(zip(fit["competitors"], fit["ratings"].tolist()))
print(json.dumps(found))
"""


def coverage(_: argparse.Namespace) -> None:
    held, worst = [], {"celo_rating": [], "style_controlled_rating": []}
    for seed in range(500):
        truth, _, battles = styled(seed)
        rows = rate(as_counts(20, battles.a, battles.b, battles.result), Anchors(), (), battles).rows
        held += [row.style_controlled_low <= truth[int(row.name[1:])] <= row.style_controlled_high for row in rows]
        for name, errors in worst.items():
            errors.append(max(abs(getattr(row, name) - truth[int(row.name[1:])]) for row in rows))
    print(f"Style-controlled intervals hold the truth: {np.mean(held):.1%}")
    print("The largest error in an arena, as a median:", {name: round(np.median(e)) for name, e in worst.items()})


def intervals(_: argparse.Namespace) -> None:
    for shape in SHAPES:
        found = []
        for most in (0, 4000):
            with patch.object(rating_information, "MOST_DENSE_MODELS", most):
                found.append(_rated(4000, shape)[1])
        (ratings, widths), (exact_ratings, exact) = found
        errors = np.abs(widths / exact - 1)
        print(
            f"4000, {shape}: ratings within {np.abs(ratings - exact_ratings).max():.1g} points. Widths are off by "
            f"{np.median(errors):.1%} (median), {np.quantile(errors, 0.99):.1%} (p99), {errors.max():.1%} (most)",
            flush=True,
        )
    for shape in SHAPES:
        started = time.perf_counter()
        truth, (ratings, widths) = _rated(50_000, shape)
        errors = ratings - truth - np.mean(ratings - truth)
        held, seconds = np.mean(np.abs(errors) <= widths / 2), time.perf_counter() - started
        print(f"50,000, {shape}: {held:.1%} hold the truth, in {seconds:.0f} s", flush=True)


def _rated(size: int, shape: str) -> tuple[Any, Any]:
    generator = np.random.default_rng(0)
    truth, (a, b) = generator.normal(0, 80, size), pairs(generator, size, 50 * size, shape)
    rows = rate(as_counts(size, a, b, results(generator, truth[a] - truth[b])), Anchors()).rows
    rows = sorted((row for row in rows if row.component == 1), key=lambda row: row.name)
    found = np.array([(row.celo_rating, row.rating_high - row.rating_low) for row in rows]).T
    return truth[[int(row.name[1:]) for row in rows]], found


def voters(_: argparse.Namespace) -> None:
    for size in (5, 10, 15, 20, 40):
        marked = np.zeros((100, 200))
        for seed in range(100):
            marked[seed, list(screen(crowd(seed, size, 180, dict.fromkeys(CHEATS, 5))))] = 1
        shares = {cheat: f"{marked[:, 180 + 5 * at :][:, :5].mean():.1%}" for at, cheat in enumerate(CHEATS)}
        print(f"{size} models: {marked[:, :180].mean():.2%} of honest voters are marked; {shares}", flush=True)
    marked = np.zeros((100, 200))
    for seed in range(100):
        marked[seed, list(screen(crowd(seed, 10, 160, {"for_model": 40}, ally=0)))] = 1
    print(
        f"A bloc of a fifth, 10 models: {marked[:, 160:].mean():.1%} of it, and {marked[:, :160].mean():.2%} of others"
    )


def the_crowd(options: argparse.Namespace) -> None:
    platform = _imported(options, "crowd")
    marked = suspects(platform, "crowd")
    for row in marked:
        print(row.voter, row.votes, row.reason, row.log10_odds, row.evidence)
    moves = moves_without(platform, "crowd", [row.voter for row in marked])
    print(f"{len(marked)} marked, with {sum(row.votes for row in marked)} votes. Without them:", *moves[:3], sep="\n")
    shares = ", ".join(
        f"coalesce(({name}_a - {name}_b) / greatest({name}_a + {name}_b, 1), 0) AS {name}"
        for name in ("length", "headers", "lists", "bold")
    )
    with run_query(platform, f"SELECT model_a, model_b, outcome AS winner, {shares} FROM battles") as result:
        lines = [",".join(result.columns), *(",".join(map(json.dumps, row)) for row in result.fetchall())]
    (features := options.folder / "features.csv").write_text("\n".join(lines))
    with run_query(
        platform, "SELECT submission_id, style_controlled_rating, celo_rating FROM arena_leaderboard"
    ) as rows:
        ours = rows.fetchall()
    peers = json.loads(subprocess.check_output([options.peer, "-c", _PEER, features])) if options.peer else {}
    for name, theirs in {**peers, "celo_rating": {model: plain for model, _, plain in ours}}.items():
        gaps = np.array([rating - theirs[model] for model, rating, _ in ours])
        gaps = np.abs(gaps - gaps.mean())
        print(f"Style-controlled ratings differ from {name} by {np.median(gaps):.3f} (median), {gaps.max():.3f} (most)")


def judge(options: argparse.Namespace) -> None:
    platform = _imported(options, "judged")
    arena = create_arena(platform, ArenaSettings(name="judged", judge=Judge(repo=options.judge)), [])
    comparisons = {(vote["prompt_id"], vote["left"], vote["right"]): vote for vote in llmfao(options.llmfao)}
    file = options.folder / "judged.jsonl"
    with work.using_engines(platform), work.holding(platform, Work("chat")), file.open("w", buffering=1) as lines:
        start_engines(platform, served_judge(arena))
        ends = time.monotonic() + options.seconds
        for vote in random.Random(0).sample(list(comparisons.values()), len(comparisons)):
            asked = ChatRequest(chat_history=(Turn(sender="You", message=vote["question"]),))
            said = Conversation(request=asked, reply_a=vote["reply_a"].strip(), reply_b=vote["reply_b"].strip())
            print(json.dumps({**vote, "winner": decide(platform, arena, said), "worker": options.judge}), file=lines)
            if time.monotonic() > ends:
                break
    import_votes(platform, file, "judged", Reading(model_judged=True))
    refresh_ratings(platform, "judged")
    print(*judge_agreement(platform, "judged"))


def _imported(options: argparse.Namespace, arena: str) -> Platform:
    platform, file = Platform(Home.from_environment(options.folder / arena)), options.folder / "llmfao.jsonl"
    file.write_text("".join(json.dumps(vote) + "\n" for vote in llmfao(options.llmfao)))
    import_votes(platform, file, arena, Reading())
    refresh_ratings(platform, arena)
    return platform


PARTS = {"coverage": coverage, "intervals": intervals, "voters": voters, "crowd": the_crowd, "judge": judge}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", default=["coverage", "intervals", "voters"])
    parser.add_argument("--llmfao", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--judge", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a chat model's repo")
    parser.add_argument("--seconds", type=float, default=600, help="for how long it judges")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for part in options.parts:
            PARTS[part](options)


if __name__ == "__main__":
    main()
