"""The surface gate reads declarations. This compares what it finds with what vLLM has once it is imported."""

import json
import subprocess

import pytest

from paddock.adapters.vllm.build.source import TREE
from paddock.domain.patch.surface import entry_points

pytestmark = pytest.mark.engine

LIST_THEM = """
import json, vllm.envs
from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
actions = make_arg_parser(FlexibleArgumentParser())._actions
flags = [flag.replace("--no-", "--") for action in actions for flag in action.option_strings]
print(json.dumps([flags, list(vllm.envs.environment_variables)]))
"""


def test_the_gate_knows_every_flag_and_variable_of_the_server(build, tmp_path):
    source = build.source()
    printed = subprocess.check_output(
        [build.runtime() / "bin" / "python", "-B", "-c", LIST_THEM],
        env={"PYTHONPATH": str(source), "VLLM_TARGET_DEVICE": "cpu", "HOME": str(tmp_path)},
        cwd=tmp_path,
    )
    flags, variables = json.loads(printed.splitlines()[-1])
    known = {entry for file in source.glob("vllm/**/*.py") for entry in entry_points(file.read_text(), TREE)}
    assert {flag for flag in flags if f"the flag {flag}" not in known} == {"-h", "--help"}
    # vLLM computes this one from JAX_PLATFORMS, and never reads it.
    assert [name for name in variables if f"the environment variable {name}" not in known] == [
        "VLLM_TPU_USING_PATHWAYS"
    ]
