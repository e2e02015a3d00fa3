"""`make chaos`: plays a round on SQLite and one on PostgreSQL."""

import argparse
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STORAGES = ("sqlite", "postgresql")
# The shell adopts and reaps orphans, as init does. All processes and mounts end with it.
_ISOLATED = (
    *("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *("sh", "-c", '"$@"; exit $?', "sh"),
)


def play(storage, faults, seed):
    import notebook_platform_tests.conftest  # noqa: F401 (It turns telemetry off.)
    from notebook_platform_tests.chaos.machine import machine_in
    from notebook_platform_tests.chaos.round import Round, Violations

    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    def say(text):
        print(f"{time.strftime('%H:%M:%S')} {storage}: {text}", flush=True)

    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    try:
        with machine_in(folder, storage) as machine:
            say(f"No violation in {Round(machine, seed, say).play(faults)}.")
    except Violations as error:
        say("\n".join(["FAILED", *error.args[0]]))
        return 1
    finally:
        if (folder / "project").exists():
            say(f"The project and the server's log are in {folder}.")
    shutil.rmtree(folder)
    return 0


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=150, help="for each storage")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--storage", choices=STORAGES, help="by default both, one after the other")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.isolated:
        # It kills every process that it sees.
        if (os.getppid(), os.getpid()) != (1, 2):
            parser.error("--isolated needs a process namespace of its own.")
        return play(given.storage, given.faults, given.seed)
    if sys.platform != "linux" or os.geteuid() != 0:
        parser.error("It needs root on Linux, for a small disk and a process namespace of its own.")
    for storage in [given.storage] if given.storage else STORAGES:
        options = ["--storage", storage, "--faults", str(given.faults), "--seed", str(given.seed)]
        print(f"Playing {' '.join(options)}", flush=True)
        command = [*_ISOLATED, sys.executable, "-m", __package__, *options, "--isolated"]
        if subprocess.run(command, check=False).returncode:
            return f'To inject the same faults again: make chaos CHAOS="{" ".join(options)}"'
    return 0


if __name__ == "__main__":
    sys.exit(main())
