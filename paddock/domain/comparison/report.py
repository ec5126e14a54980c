"""A comparison as tables, which the terminal, Markdown and HTML all show."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from paddock.domain.bench.capacity import cost_of_a_million
from paddock.domain.comparison.record import PERCENTILES, Comparison, Side
from paddock.domain.comparison.space import in_words
from paddock.domain.text import printable
from paddock.judge.latency import MEASURES
from paddock.judge.verdict import gain_name

SHOWN_FILES = 10


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def sections(result: Comparison, price: float | None = None) -> list[Section]:
    """`price` is that of an hour of the machine, in any currency."""
    found = [deployment(result), levels(result), trials(result), cost(result, price), latencies(result)]
    found += [operators(result), audit(result), setup(result)]
    return [section for section in found if section.rows]


def deployment(result: Comparison) -> Section:
    tuning = result.tuning
    facts = (
        [("Command", tuning.command), ("Capacity", tuning.capacity), ("Entered as", tuning.entered)] if tuning else []
    )
    return Section("What to deploy", ["What", "Value"], [[name, str(value)] for name, value in facts if value])


def trials(result: Comparison) -> Section:
    rows = [
        [
            in_words(each.changes),
            f"{each.score.value:+.1%}" if each.score else "",
            "yes" if each.score and not each.score.low < 0 < each.score.high else "",
            "fast but wrong" if "wrong" in (each.outcome, each.proof) and (each.gain or each.score) else each.outcome,
            "; ".join(filter(None, [each.proof and f"its proof: {each.proof}", each.reason])),
        ]
        for each in (result.tuning.trials if result.tuning else ())
    ]
    caption = "Each is one launch against the best before it. These gains chose the winner, and are not its gain."
    return Section("What was tried", ["Change", "Gain", "Mattered", "Outcome", "Detail"], rows, caption)


def levels(result: Comparison) -> Section:
    rows = [
        [
            level.title,
            f"{level.speedup:+.1%}",
            *(f"{rate:,.1f}" for rate in (level.baseline_throughput, level.throughput)),
            *(f"{ms or 0:,.0f}" for ms in (level.baseline_p50_e2e_ms, level.p50_e2e_ms)),
        ]
        for level in result.levels
    ]
    gain = gain_name(result.rules.scoring.rule).capitalize()
    return Section("Latency and throughput", ["Load", gain, "A tokens/s", "B tokens/s", "A p50 ms", "B p50 ms"], rows)


def cost(result: Comparison, price: float | None) -> Section:
    rows = [
        [
            level.title,
            *(f"{cost_of_a_million(price, rate):,.2f}" for rate in (level.baseline_throughput, level.throughput)),
        ]
        for level in result.levels
        if price is not None and not level.tier and level.throughput and level.baseline_throughput
    ]
    caption = f"At {price or 0:g} an hour, with the machine kept at that load. Reply tokens count, and prompts' do not."
    return Section("The cost of a million tokens", ["Load", "A", "B"], rows, caption)


def latencies(result: Comparison) -> Section:
    rows = [
        [MEASURES[each.measure][0], side, *(f"{ms:,.0f}" if ms >= 10 else f"{ms:.1f}" for ms in values)]
        for each in result.latencies
        for side, values in (("A", each.a), ("B", each.b))
    ]
    return Section("Latencies, in ms", ["Measure", "Side", *(f"p{percent}" for percent in PERCENTILES)], rows)


def operators(result: Comparison) -> Section:
    named = [(each.name, each) for each in result.profile.operators] if result.profile else []
    rows = [
        [name, f"{each.a_ms:,.1f}", f"{each.b_ms:,.1f}", f"{each.b_ms - each.a_ms:+,.1f}"]
        for name, each in [*named, ("all operators", result.profile)]
        if each
    ]
    caption = "From a separate run under torch's profiler, which slows both sides."
    return Section("Where the time goes", ["Operator", "A ms", "B ms", "Change"], rows, caption)


def audit(result: Comparison) -> Section:
    rows = [
        [
            f"timed replies: {check.name.replace('_', ' ')}",
            "not checked" if check.evidence.get("tested") is False else "passed" if check.passed else "failed",
            check.reason or check.evidence.get("warning") or check.evidence.get("why", ""),
        ]
        for check in result.checks
        if check.name != "audit"
    ]
    for each in result.audit:
        shown = each.example
        example = f". Asked {shown.request}, A gave {shown.baseline}; B gave {shown.candidate}" if shown else ""
        rows.append([each.title, each.outcome, (each.detail or "") + example])
    return Section("Are B's answers right?", ["Check", "Outcome", "Detail"], rows)


def setup(result: Comparison) -> Section:
    machine = result.hardware and f"{result.hardware.cpu_cores} cores of {result.hardware.cpu_model or 'a CPU'}"
    facts = [
        *_side("A", result.a),
        *_side("B", result.b),
        ("Label", result.label),
        ("Model", result.model),
        ("Timed on", result.timed_on),
        ("Workload's SHA-256", result.rules.workload.sha256),
        ("Machine", result.gpu_model or machine),
        *((f"Launch {n}", f"{each.why}. Seed {each.seed or 'not shown'}") for n, each in enumerate(result.launches, 1)),
        ("Made", f"{result.at:%Y-%m-%d %H:%M} UTC, by Paddock {result.paddock}, as {result.id}"),
        ("Command", result.command),
    ]
    return Section("To repeat it", ["What", "Value"], [[name, str(value)] for name, value in facts if value])


def markdown(result: Comparison, price: float | None = None) -> str:
    lines = [f"### {_text(result.title)}: {result.verdict}", "", *[_text(f"{result.sent}."), ""] * bool(result.sent)]
    lines += [_text(result.reason), "", *(f"- {_text(note)}" for note in result.notes), *[""] * bool(result.notes)]
    for at, section in enumerate(sections(result, price)):
        table = [section.columns, ["---"] * len(section.columns), *([*map(_text, row)] for row in section.rows)]
        body = [*(f"| {' | '.join(row)} |" for row in table), "", *[section.caption, ""] * bool(section.caption)]
        # All but the first are folded, to keep a pull request's thread short.
        lines += [f"<details><summary>{section.title}</summary>", "", *body, "</details>", ""] if at else body
    return "\n".join(lines)


def _side(label: str, side: Side) -> Iterator[tuple[str, str | None]]:
    yield label, side.name
    if built := side.release:
        yield (
            f"{label}'s engine",
            f"{built.server} {built.release} with torch {built.torch}, from the archive {built.source_sha256}",
        )
    yield f"{label}'s commit", side.commit
    more = f", and {len(side.changed_files) - SHOWN_FILES} more" * (len(side.changed_files) > SHOWN_FILES)
    yield f"{label}'s changed files", ", ".join(side.changed_files[:SHOWN_FILES]) + more
    yield f"{label}'s settings", side.settings
    yield f"{label}'s resolved settings", ", ".join(f"{name} {value}" for name, value in side.resolved.items())
    yield f"{label}'s peak memory", f"{side.peak_memory_gib:.1f} GiB" if side.peak_memory_gib else None
    yield f"{label}'s image", side.image_digest


def _text(value: str) -> str:
    """Text that stays text in Markdown, on one line, and that mentions nobody and links nowhere."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", " ".join(printable(value).split()))
    return re.sub(r"[@#]|:(?=//)", "\\g<0><!-- -->", escaped)
