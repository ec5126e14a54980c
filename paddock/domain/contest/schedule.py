"""How a round's prompts are shared among launches and turns. Prompts are named by their place in the draw."""

from collections.abc import Iterator
from math import ceil

from paddock.domain.contest.manifest import FEWEST_PASSES, Manifest, Timing


def shares(prompts: int, timing: Timing) -> list[range]:
    """The prompts of each launch: whole passes, as evenly as they go."""
    passes = prompts // timing.pass_size
    ends = [passes * launch // timing.launches * timing.pass_size for launch in range(timing.launches + 1)]
    return [range(ends[launch], ends[launch + 1]) for launch in range(timing.launches)]


def turns(share: range, timing: Timing) -> Iterator[range]:
    """The prompts that are sent together."""
    start = share.start
    while start < share.stop:
        for level in timing.concurrency:
            yield range(start, start + level)
            start += level


def looks(prompts: int, timing: Timing) -> set[int]:
    """After how many prompts a clear loser may be stopped. Looking more often would stop true winners too."""
    passes = prompts // timing.pass_size
    at = {max(FEWEST_PASSES, ceil(passes * share)) for share in timing.looks}
    return {count * timing.pass_size for count in at if count < passes}


def confirmation_size(manifest: Manifest, checked: int) -> int:
    """As many prompts as a round has, or more, to bring the `checked` requests up to what a lead needs."""
    size, missing = manifest.turns.pass_size, manifest.scoring.checked_requests - checked
    return max(manifest.workload.prompts_per_round, ceil(missing / size) * size)


def pool_size(manifest: Manifest) -> int:
    """The different prompts that a round and its confirmation need."""
    return manifest.workload.prompts_per_round + confirmation_size(manifest, manifest.workload.prompts_per_round)
