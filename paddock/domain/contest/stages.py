"""The twelve stages of a patch, and the gates that guard the early ones."""

from typing import Literal

# The check of a patch that changes kernel sources.
COMPILES = "compiles"
MAX_PATCH_BYTES = 5_000_000
# With the process that waits for them, the gates stay within 20 s and 1 GB.
GATE_CPU_SECONDS = 15
GATE_MEMORY_BYTES = 750_000_000
DAMAGED = "The stored patch is missing, or is not the one committed. Submit the same file to mend it."
NOT_JUDGED = (
    "It could not be judged, which is the platform's fault and costs no attempt: "
    "the engine's environment lacks a package that vLLM requires."
)

PHASES = {
    "Intake and gates": ("committed", "picked_up", "fetched", "verified", "applied", "surface_ok"),
    "Build": ("building", "image_pushed", "built"),
    "Round": ("round_queued", "round_assigned", "scored"),
}
STAGES = tuple(stage for stages in PHASES.values() for stage in stages)

# In the order in which they run.
GATES = {
    "fetched": ("size", "hash"),
    "verified": ("format", "file_kinds", "paths"),
    "applied": ("applies", "syntax"),
    "surface_ok": ("surface", "unique"),
}

Status = Literal["pending", "scored", "rejected", "disqualified", "cancelled"]


def reached(stage: str, target: str) -> bool:
    return STAGES.index(stage) >= STAGES.index(target)


def stage_of(gate: str) -> str:
    return next(stage for stage, gates in GATES.items() if gate in gates)
