"""Puts off Python's garbage collector while an engine starts, since it would take a third of the imports' time.

Each of the engine's processes runs this first. An engine is frozen once it has answered, and is thawed for any work,
so that it is timed and serves with the collector as it would be anywhere else.
"""

import gc
import signal

USUAL, WHILE_STARTING = gc.get_threshold(), 5_000_000


def resume(*_: object) -> None:
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    first, *older = gc.get_threshold()
    # Any other threshold is the engine's own choice.
    if first == WHILE_STARTING:
        gc.set_threshold(USUAL[0], *older)


gc.set_threshold(WHILE_STARTING)
signal.signal(signal.SIGCONT, resume)
signal.siginterrupt(signal.SIGCONT, False)
