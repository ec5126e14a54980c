"""What this machine is."""

import os
import re
import socket
from pathlib import Path

from paddock.domain.engine import Hardware


def this_machine() -> Hardware:
    """An ARM processor gives no name for its model."""
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Hardware(node=socket.gethostname(), cpu_model=named and named[1], cpu_cores=len(os.sched_getaffinity(0)))
