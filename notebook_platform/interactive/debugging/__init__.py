"""Brings back a past attempt as a notebook, for `nbp debug`.

    Jupyter's own kernel    `bridge` passes on each cell, and shows what comes back
    └── host                prepares the attempt again, answers its calls, and redacts its output
        └── supervisor
            └── kernel      runs in the task's Python

The notebook names an ordinary kernel, so no kernelspec has to be installed, found or cleaned up.
"""
