"""Runs `vllm ARGUMENTS` for each JSON list of arguments on stdin, so that its slow imports are paid for once.

It runs in the engine's environment, and prints a line as each command ends.
"""

import json
import sys
from contextlib import redirect_stdout
from importlib import import_module

if __name__ == "__main__":
    for line in sys.stdin:
        sys.argv = ["vllm", *json.loads(line)]
        with redirect_stdout(sys.stderr):
            import_module("vllm.entrypoints.cli.main").main()
        print("ended", flush=True)
