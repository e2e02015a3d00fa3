"""Times a command, and samples its memory, over its whole process tree."""

import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


@dataclass(frozen=True)
class Command:
    folder: Path
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)

    def start(self, errors: int | None = None) -> subprocess.Popen[bytes]:
        env = {**os.environ, **self.variables, "DAGSTER_HOME": str(self.folder / "home")}
        env.pop("NBP_PROJECT", None)
        program, *arguments = self.words
        return subprocess.Popen(
            [BIN / program, *arguments],
            cwd=self.folder,
            env=env | {"PATH": f"{BIN}{os.pathsep}{env['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if errors is None else errors,
            stderr=subprocess.DEVNULL if errors is None else errors,
        )


def adopt_orphans(*, is_on: bool = True) -> None:
    """Makes the CPU time of processes that outlive their parent count here too."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0)


def once(command: Command) -> Cost:
    with tempfile.TemporaryFile() as output:
        cpu, began = _children_cpu(), time.perf_counter()
        code = command.start(output.fileno()).wait()
        wall = time.perf_counter() - began
        _reap()
        if code:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read().decode()[-3000:]}")
    return Cost(wall, _children_cpu() - cpu)


def median(command: Command, times: int) -> Cost:
    costs = [once(command) for _ in range(times)]
    cost = Cost(
        statistics.median(one.wall for one in costs), statistics.median(one.cpu for one in costs)
    )
    print(f"{command.folder.name}: {' '.join(command.words)}: {cost}", file=sys.stderr)
    return cost


def in_turns(commands: Sequence[Command], times: int) -> list[float]:
    """Median wall times of commands that differ by less than the machine drifts."""
    rounds = [[once(command).wall for command in commands] for _ in range(times)]
    return [statistics.median(walls) for walls in zip(*rounds, strict=True)]


def marginal(command: Callable[[int], Command], few: int, many: int, times: int) -> Cost:
    small, large = median(command(few), times), median(command(many), times)
    return Cost((large.wall - small.wall) / (many - few), (large.cpu - small.cpu) / (many - few))


def memory_while_held(command: Command, tasks: int) -> float:
    """The tree's PSS in MB, once that many tasks have said that they are in their cell."""
    for stale in (*command.folder.glob("held-*"), command.folder / "release"):
        stale.unlink(missing_ok=True)
    process = command.start()
    while len(list(command.folder.glob("held-*"))) < tasks:
        if process.poll() is not None:
            raise SystemExit(f"{command} ended before its tasks had started.")
        time.sleep(0.1)
    time.sleep(1)
    total = sum(one.memory_full_info().pss for one in psutil.Process().children(recursive=True))
    (command.folder / "release").touch()
    process.wait()
    _reap()
    return total / 1e6


def _reap() -> None:
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
