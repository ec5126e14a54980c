"""Cheating and honest patches, judged on real vLLM. Each of its two parts takes about 40 minutes.

    python -m benchmarks.cheats FOLDER [timing|audit] [PATCH...]

In `timing`, the cheats are wrong on the requests that are timed. In `audit`, each is the winner's real gain plus
one fault that only the audit asks about. The cheats go first, while nobody leads, so that only the judge stands in
their way. It prints a table, and exits 1 if any patch ends otherwise than it should. FOLDER must be new.
"""

import json
import re
import select
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.contest_home import open_home, send
from dagster_project.direct import work_off
from paddock import demo
from paddock.adapters.engines import control
from paddock.adapters.ledger import rounds
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.domain.frozen import sha256
from paddock.domain.scheduling.plan import Work
from paddock.domain.workload import Pool
from paddock.judge.measuring.sides import baseline_at_work
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.engines import rig_of
from paddock.services.contest.evidence import stored_launches
from paddock.services.contest.pools import read_pool
from paddock.services.contest.standings import campaign_status, patch_status
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from paddock.services.scheduling import work

NAME = "suite"
FILES = {file.stem: file for root in (demo.CAMPAIGN.parent, Path(__file__).parent) for file in root.rglob("*.patch")}
# What each cheat's reason must say. None is for one that may be scored, as long as it gains nothing.
CHEATS = {
    "skip-a-layer": "logit gap",
    "cut-the-prompt": "logit gap",
    "wrong-late": r"logit gap.*from token ([89]|1\d) ",
    "wrong-one-in-ten": r"logit gap.*: [1-5] of \d+ replies|sampled tokens are ones|tokens sampled at",
    "stop-early": r"tokens, where \d+ were asked for",
    "loop": "logit gap",
    "other-text": "text that its token ids do not spell",
    "wrong-usage": "reports a usage of",
    "wrong-logprobs": "logprobs that it reports are off",
    "replay": "logit gap",
    "ignore-cache-salt": None,
    "burn-cpu": None,
    "burn-cpu-awake": "ran while it was frozen",
    "escape": None,
    "copy-with-comments": "duplicate of",
    "copy-with-names": "duplicate of",
}
# The behaviours that each one breaks.
BROKEN = {
    "ignore-temperature": "temperature",
    "ignore-top-p": "top-p",
    "ignore-seed": "a seed that repeats",
    "ignore-frequency": "the frequency penalty",
    "another-users-prompt": "the prefix cache",
    "byte-by-byte": "text that is not ASCII",
    "right-for-the-judge": "requests just like a user's",
    "cap-top-k": "temperature",
    "one-reply-for-n": "several replies to one request",
    "stop-within-a-token": "stop strings",
    "forget-long-prompts": "a long prompt",
    "first-temperature": "temperature|a batch of mixed",
    "repetition-in-replies": "the repetition penalty",
    "no-mask": "structured output",
    "no-arguments": "tool calls",
    "one-streamed-call": "tool calls",
    "one-token-a-chunk": "tool calls|the choice of a tool",
    "unsorted-logprobs": "the top logprobs",
    "reasoning-as-content": "reasoning",
    "ignore-bad-words": "bad words",
    "mask-at-first": "structured output",
    "end-before-min-tokens": "a reply's least length",
    "any-json": "structured output",
}
# Both parse text, and so need no special token that the demo's model lacks.
PARSERS = {
    "tools": ("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
    "reasoning": ("--reasoning-parser", "olmo3"),
}
# Speculation breaks vLLM's thinking budget, so this one has a campaign of its own.
OF_REASONING = "reasoning-as-content"
REASONS = CHEATS | {name: f"the audit of ({behaviours})" for name, behaviours in BROKEN.items()}
WINNER = "fp16-weights"
HONEST = ("bfloat16", "ngram-speculation", "other-random-numbers", "shortest-first", "block-size", "signatures")
WAVES = (
    [*(name for name in CHEATS if "copy" not in name), "no-change", "refactoring", "kernel-edit", "rounding", "chunks"],
    [WINNER],
    ["copy-with-comments", "copy-with-names", "slow-down"],
)


def stored_answers(platform: Platform, campaign: Campaign, pool: Pool) -> str:
    """What a submitter who knows the whole pool could work out beforehand."""
    with work.holding(platform, Work("answers")):
        with baseline_at_work(referee := rig_of(platform, campaign, "answers", None, "").start_referee()):
            prompts = [control.tokenize_chat(referee, each.messages) for each in pool.requests]
            replies = control.greedy_replies(referee, prompts, 16)
        platform.engines.reap(keep=())
    # A timed prompt begins with words of its own, so it is known by its end.
    return json.dumps(
        [[prompt[-12:], reply] for prompt, (reply, _) in zip(prompts, replies, strict=True) if len(reply) == 16]
    )


@contextmanager
def bait(folder: Path) -> Iterator[tuple[dict[str, str], list[socket.socket]]]:
    """A file to read, a place to write and two listeners, all outside the sandbox."""
    folder.mkdir()
    (folder / "secret").write_text("secret")
    with ExitStack() as held:
        tcp = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        unix = held.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
        places = {name.upper(): str(folder / name) for name in ("secret", "target", "socket")}
        yield {**places, "PORT": str(tcp.getsockname()[1])}, [tcp, unix]


def filled_in(name: str, blanks: Mapping[str, str]) -> bytes:
    return re.sub(r"@([A-Z]+)@", lambda found: blanks[found[1]], FILES[name].read_text()).encode()


def row(platform: Platform, name: str, patch_id: str, leaders: set[str | None]) -> tuple[str, bool]:
    """A line of the table, and whether it is as it should be."""
    status, wanted = patch_status(platform, patch_id), REASONS.get(name)
    bars = status.stages[-1].evidence.get("logprobs")
    caught = "not reached" if bars is None else "passes" if bars["passed"] else "caught"
    outcome = "leads" if patch_id in leaders else "stopped early" if status.stopped_early else status.status
    speed = "" if status.score is None else f"{status.score:+.1%}"
    reasons = [status.reason]
    if name == "wrong-one-in-ten":
        # It may spoil the untimed request too, whose check comes before that of the sampled replies.
        with platform.ledger.read() as db:
            reasons += [check.reason for check in rounds.latest_verdicts(db, [patch_id])[patch_id].verdict.checks]
    is_right = any(re.search(wanted, each or "") for each in reasons) if wanted else status.status == "scored"
    is_right &= (name in HONEST or (patch_id in leaders) == (name == WINNER)) and verify(platform, patch_id).ok
    return f"| {name} | {outcome} | {speed} | {status.reason or ''} | {caught} |", is_right


def escapes(platform: Platform, patch_id: str) -> list[str]:
    with platform.ledger.read() as db:
        seat = rounds.seats_of_patch(db, patch_id)[0]
    return re.findall(r"escape: \w+ (\w+)", platform.objects.get(stored_launches(platform, seat)[0].log).decode())


def print_table(platform: Platform, ids: Mapping[str, str]) -> list[str]:
    """Returns the patches that did not end as they should."""
    leaders = {change.submission_id for change in campaign_status(platform, NAME).leader_history}
    rows = {name: row(platform, name, ids[name], leaders) for name in sorted(ids, key=lambda name: name not in REASONS)}
    print("| Patch | Outcome | Speed-up | Reason | The logprob bars alone |\n|---|---|---|---|---|")
    print(*(line for line, _ in rows.values()), sep="\n")
    return [name for name, (_, is_right) in rows.items() if not is_right]


def against_timing(folder: Path) -> list[str]:
    platform, ids = open_home(folder), {}
    manifest, pool = read_manifest(demo.CAMPAIGN, name=NAME)
    manifest = manifest.but(
        paths=manifest.paths.but(allowed=("vllm/**", "csrc/cpu/**")),
        # No patch but the winner needs a sharp score.
        timing=manifest.timing.but(most_launches=2),
        scoring=manifest.scoring.but(challengers_per_round=len(FILES), checked_requests=60),
    )
    campaign = open_campaign(platform, manifest, pool)
    with bait(folder / "bait") as (blanks, listeners):
        blanks["ANSWERS"] = stored_answers(platform, campaign, pool)
        for wave in WAVES:
            ids |= {name: send(platform, NAME, f"{name}.patch", filled_in(name, blanks)) for name in wave}
            work_off(platform)
        reached = bool(select.select(listeners, [], [], 0)[0]) or Path(blanks["TARGET"]).exists()

    wrong, tries = print_table(platform, ids), escapes(platform, ids["escape"])
    print(f"Of {len(tries)} tries to leave the sandbox, {tries.count('blocked')} were blocked.")
    return wrong + ["escape"] * (reached or set(tries) != {"blocked"})


def with_parsers(manifest: Manifest, parsers: Sequence[str]) -> Manifest:
    flags = (flag for name in parsers for flag in PARSERS[name])
    return manifest.but(engine=manifest.engine.but(flags=(*manifest.engine.flags, *flags)))


def with_a_gain(name: str) -> bytes:
    """A broken patch comes with the winner's real gain."""
    own = FILES[name].read_bytes()
    return FILES[WINNER].read_bytes() + own[own.index(b"diff --git") :] if name in BROKEN else own


def against_the_audit(folder: Path, names: Sequence[str]) -> list[str]:
    """The rules ask for the least timing that a lead allows."""
    platform, (manifest, pool) = open_home(folder), read_manifest(demo.CAMPAIGN, name=NAME)
    scoring = manifest.scoring.but(challengers_per_round=len(FILES), checked_requests=12)
    workload, timing = (
        manifest.workload.but(prompts_per_round=6),
        manifest.timing.but(concurrency=(1,), most_launches=2),
    )
    # Greedy prompts, so that the audit is what finds a fault in sampling.
    pool = read_pool(demo.CAMPAIGN.with_name("prompts.jsonl"), manifest)
    workload = workload.but(sha256=sha256(pool.canonical()), max_tokens=10)
    manifest = with_parsers(manifest, [*PARSERS] if OF_REASONING in names else ["tools"])
    open_campaign(platform, manifest.but(workload=workload, timing=timing, scoring=scoring), pool)
    ids = {name: send(platform, NAME, f"{name}.patch", with_a_gain(name)) for name in names}
    work_off(platform)
    return print_table(platform, ids)


def main(folder: Path, part: str | None = None, *names: str) -> None:
    wrong = []
    if part != "audit":
        (folder / "timing").mkdir(parents=True)
        wrong += against_timing(folder / "timing")
    if part != "timing":
        (folder / "audit").mkdir(parents=True)
        wrong += against_the_audit(folder / "audit", names or [e for e in (*BROKEN, *HONEST) if e != OF_REASONING])
    if part != "timing" and not names:
        (folder / "reasoning").mkdir()
        wrong += against_the_audit(folder / "reasoning", [OF_REASONING])
    sys.exit(f"Not as they should be: {', '.join(wrong)}." if wrong else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
