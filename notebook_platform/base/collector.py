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
    gc.callbacks.append(collect_seldom)
    os.register_at_fork(after_in_child=collect_seldom)
    atexit.register(gc.freeze)


def collect_seldom(*_: object) -> None:
    """Sets the threshold for a process with millions of lasting objects."""
    gc.set_threshold(100_000)
