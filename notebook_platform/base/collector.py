"""Sets up the garbage collector of a process that imports Dagster."""

import atexit
import gc
import os


def spare_lasting_objects() -> None:
    """Keeps the collector from rescanning the million objects that importing Dagster makes.

    Only our own programs may call this: at exit, an object in a cycle is no longer finalized.
    """
    # The imports alone would set off three collections, which find next to nothing.
    gc.set_threshold(500_000)
    gc.callbacks.append(_collect_as_usual)
    os.register_at_fork(after_in_child=_collect_as_usual)
    atexit.register(gc.freeze)


def _collect_as_usual(*_: object) -> None:
    gc.set_threshold(100_000)
