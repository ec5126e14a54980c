"""Votes whose truth is known, for the arena's benchmarks and tests. And LLMFAO's votes, joined to their replies."""

import csv
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from paddock.domain.arena.pairs import UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.screening import Picks
from paddock.domain.arena.style import StyledBattles

POINTS = 400 / math.log(10)
STYLE_EFFECTS = np.array([250.0, 60, 80, 50])
SHAPES = ("random", "in time", "in time, with a baseline", "few battles")
CHEATS = ("for_model", "against_model", "one_side", "random")


def results(random: np.random.Generator, margin: Any, ties: float = 0.3) -> Any:
    """1, -1 or 0. Ties take equally from both sides, so the expected score is the Bradley-Terry chance."""
    chance = 1 / (1 + np.exp(-margin / POINTS))
    draw, half = random.random(len(margin)) - chance, ties * chance * (1 - chance)
    return np.where(draw < -half, 1, np.where(draw > half, -1, 0)).astype(np.int8)


def as_counts(size: int, a: Any, b: Any, result: Any) -> PairCounts:
    names = tuple(f"m{model:06}" for model in range(size))
    return PairCounts(names, a, b, np.full(len(a), UNKNOWN_LENGTH), *(1 * (result == each) for each in (1, -1, 0)))


def pairs(random: np.random.Generator, size: int, count: int, shape: str = "random") -> tuple[Any, Any]:
    """In time, a model meets only the 50 before it and the 50 after, as in an arena that retires its models."""
    a = random.integers(size, size=count // 10 if shape == "few battles" else count)
    if not shape.startswith("in time"):
        return a, (a + random.integers(1, size, len(a))) % size
    gap = random.integers(1, 51, count)
    b = np.where(a + gap < size, a + gap, a - gap)
    return a, np.where((random.random(count) < 0.02) & (a > 0), 0, b) if "baseline" in shape else b


def styled(seed: int, size: int = 20, count: int = 4000, shape: str = "random") -> tuple[Any, Any, StyledBattles]:
    """The true ratings, each side's counts (a row a feature), and battles whose voters like length and Markdown."""
    random = np.random.default_rng(seed)
    truth, (a, b) = random.normal(0, 80, size), pairs(random, size, count, shape)
    habits = np.vstack([random.uniform(100, 600, size), random.uniform(0, 1, (3, size)) ** 2 * [[2], [6], [4]]])
    sides = []
    for side in (a, b):
        sides.append(random.poisson(habits[:, side] * random.lognormal(0, 0.5, len(side))).astype(np.int32))
    shares = ((sides[0] - sides[1]) / np.maximum(sides[0] + sides[1], 1)).astype(np.float32)
    result = results(random, truth[a] - truth[b] + STYLE_EFFECTS @ shares)
    return truth - truth.mean() + 1000, sides, StyledBattles(a, b, result, shares, np.ones(len(a), bool))


def crowd(
    seed: int, size: int, honest: int, cheats: dict[str, int], votes: int = 200, ally: int | None = None
) -> Picks:
    """The honest voters come first, then the cheats. Each shill has a model of its own, unless all have one `ally`.

    A shill votes honestly where its model is not in the battle.
    """
    random = np.random.default_rng(seed)
    kinds = np.repeat(["honest", *cheats], [honest, *cheats.values()])
    truth, voter = random.uniform(-100, 100, size), np.repeat(np.arange(len(kinds)), votes)
    a, b = pairs(random, size, len(voter))
    result, kind = results(random, truth[a] - truth[b]), kinds[voter]
    own = (random.integers(size, size=len(kinds)) if ally is None else np.full(len(kinds), ally))[voter]
    backing = 1 * (a == own) - (b == own)
    for name, forced in {
        "for_model": backing,
        "against_model": -backing,
        "one_side": np.ones_like(result),
        "random": random.choice([1, -1], len(voter)),
    }.items():
        result = np.where((kind == name) & (forced != 0), forced, result)
    names, decided = tuple(f"m{model:06}" for model in range(size)), result != 0
    return Picks(names, np.zeros(len(kinds), bool), voter[decided], a[decided], b[decided], result[decided] > 0)


def llmfao(folder: Path) -> list[dict[str, str]]:
    """The crowd's votes, each with its question, its category and both replies."""
    lines = (folder / "llmfao-replies.jsonl").read_text(encoding="utf-8").splitlines()
    replies = {(str(row["prompt"]), str(row["model"])): row for row in map(json.loads, lines)}
    votes = []
    with (folder / "llmfao-crowd.csv").open(encoding="utf-8") as file:
        for vote in csv.DictReader(file):
            a, b = (replies[vote["prompt"], vote[side]] for side in ("model_x", "model_y"))
            same = {name: vote[name] for name in ("left", "right", "winner", "worker")}
            about = {"prompt_id": vote["prompt"], "question": a["question"], "category": a["category"]}
            votes.append({**same, **about, "reply_a": a["reply"], "reply_b": b["reply"]})
    return votes
