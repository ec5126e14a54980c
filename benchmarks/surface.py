"""What the surface gate makes of the changes between two releases of vLLM, and of breaks planted in 0.31.0.

    python -m benchmarks.surface FOLDER [RELEASE RELEASE...]

Each changed module is judged alone, as a patch to the earlier release, and then all of them as one patch. The baseline
is the same gate on the engine's modules, with all of them listed as public. It downloads sources, and builds nothing.
"""

import sys
from itertools import pairwise
from pathlib import Path

from paddock.adapters.vllm.build import source
from paddock.domain.patch.source import Change
from paddock.domain.patch.surface import Surface

RELEASES = ("0.31.0", "0.32.0", "0.33.0")
# A file, a text in it, and what replaces that text.
PLANTED = {
    "a flag": ("vllm/engine/arg_utils.py", '"--max-num-seqs"', '"--most-seqs"'),
    "a flag made from a field": ("vllm/entrypoints/launchers/cli_args.py", "    root_path: ", "    base_path: "),
    "a variable": ("vllm/envs.py", '    "VLLM_CPU_KVCACHE_SPACE": ', '    "VLLM_CPU_SPACE": '),
    "a variable, no longer read": ("vllm/envs.py", 'os.environ.get("VLLM_API_KEY", None)', "None"),
    "a route": ("vllm/entrypoints/openai/completion/api_router.py", '"/v1/completions"', '"/v2/completions"'),
    "an export": ("vllm/__init__.py", '    "LLM": ".entrypoints.llm:LLM",\n', ""),
    "an export's definition": ("vllm/outputs.py", "class CompletionOutput:", "class Completion:"),
    "an export's field": ("vllm/sampling_params.py", "    min_p: float = ", "    least_p: float = "),
    "an export's method": ("vllm/v1/engine/async_llm.py", "async def abort(", "async def stop("),
}


def modules(folder: Path, release: str) -> dict[str, str]:
    tree = source.RELEASES.source(folder, source.RELEASES.baseline(release))
    return {str(file.relative_to(tree)): file.read_text() for file in tree.glob("vllm/**/*.py")}


def compare(old: dict[str, str], new: dict[str, str]) -> None:
    paths = [path for path in sorted(old | new) if old.get(path) != new.get(path)]
    changes = [Change(path, old.get(path), new.get(path)) for path in paths]
    surface, all_public = Surface(source.TREE, old.get), Surface(source.TREE, old.get, ["vllm/**"])
    together = surface.breaks(changes)
    rejected = {change.path: breaks for change in changes if (breaks := surface.breaks([change]))}
    print(f"  {len(rejected)} of {len(changes)} modules are rejected alone. Together there are {len(together)} breaks.")
    for path, breaks in rejected.items():
        print(f"  {path}")
        for found in breaks:
            print(f"    {found}{'' if found in together else ' (only without the other changes)'}")
    engine = [change for change in changes if change.path.startswith("vllm/v1/")]
    ours, theirs = sum(c.path in rejected for c in engine), sum(bool(all_public.breaks([c])) for c in engine)
    print(f"  Of the {len(engine)} under vllm/v1/, {ours} are rejected, and {theirs} if every module is public.")


def plant(tree: dict[str, str]) -> None:
    surface = Surface(source.TREE, tree.get)
    for name, (path, text, replacement) in PLANTED.items():
        assert text in tree[path], f"{path} does not hold {text}"
        breaks = surface.breaks([Change(path, tree[path], tree[path].replace(text, replacement))])
        assert breaks, f"The loss of {name} passed."
        print(f"  {name}: {breaks[0]}")


if __name__ == "__main__":
    cache = Path(sys.argv[1]).resolve()
    print(f"Planted in {RELEASES[0]}")
    plant(modules(cache, RELEASES[0]))
    for earlier, later in pairwise(sys.argv[2:] or RELEASES):
        print(f"From {earlier} to {later}", flush=True)
        compare(modules(cache, earlier), modules(cache, later))
