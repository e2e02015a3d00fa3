"""Runs one notebook under papermill or the platform, at the same path and with no network."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.parity.sources import Case

TIME_LIMIT = 60
_NO_GIT = shutil.ignore_patterns(".git")
_SEEDS = {
    "cell_type": "code",
    "source": '__import__("random").seed(0); __import__("numpy").random.seed(0)',
    "metadata": {},
    "execution_count": None,
    "outputs": [],
}
"""This cell goes first in both runs, so that random samples and their plots can be compared."""
_LOOPBACK_ONLY = (
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


@dataclass(frozen=True)
class Result:
    notebook: dict[str, Any] | None
    error: str | None = None


@dataclass(frozen=True)
class Runners:
    work: Path
    environment: Path
    nbp: Path

    def papermill(self, case: Case, turn: int) -> Result:
        """Returns the result of papermill's first or second run, which is kept for later."""
        kept = self._file(f"papermill-{turn}", case)
        if kept.exists():
            return Result(**json.loads(kept.read_text()))
        file, output = self._fresh_copy(case), self.work / "executed.ipynb"
        options = ["--cwd", file.parent, "--no-progress-bar"]
        named = json.loads(file.read_bytes())["metadata"].get("kernelspec", {})
        # Old notebooks name kernels that only their authors had.
        options += ["--kernel", "python3"] * (named.get("language", "python") == "python")
        status, _, said = self._run([self.environment / "bin/papermill", file, output, *options])
        if status:
            error = said.strip().rpartition("\n")[2] if status > 0 else "It did not end in time."
            return self._keep(kept, Result(None, error))
        return self._keep(kept, Result(json.loads(output.read_text())))

    def platform(self, case: Case) -> Result:
        command = [self.nbp, "run", self._fresh_copy(case), "--json"]
        # The platform's start must not count against a notebook that papermill just finished.
        status, printed, said = self._run(command, 4 * TIME_LIMIT)
        try:
            (task,) = json.loads(printed)["tasks"].values()
        except (ValueError, KeyError):
            return Result(None, f"{printed} {said}".strip() or "It did not end in time.")
        notebook = json.loads(Path(task["notebook"]).read_text()) if task["notebook"] else None
        error = str(task["message"]) if status else None
        return self._keep(self._file("platform", case), Result(notebook, error))

    def _file(self, runner: str, case: Case) -> Path:
        return self.work / runner / f"{case.name}.json"

    def _keep(self, file: Path, result: Result) -> Result:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(asdict(result)))
        return result

    def _fresh_copy(self, case: Case) -> Path:
        project = self.work / "project"
        (project / "workflows").mkdir(parents=True, exist_ok=True)
        (project / "platform.yaml").write_text(f"python: {json.dumps(str(self.environment))}\n")
        shutil.rmtree(project / "notebooks", ignore_errors=True)
        folder = case.tree / case.path.parent
        file = shutil.copytree(folder, project / "notebooks", ignore=_NO_GIT) / case.path.name
        notebook = json.loads(file.read_bytes())
        notebook["cells"].insert(0, _SEEDS)
        file.write_text(json.dumps(notebook))
        return Path(file)

    def _run(self, command: Sequence[Any], limit: int = TIME_LIMIT) -> tuple[int, str, str]:
        variables = {
            "PATH": f"{self.environment / 'bin'}{os.pathsep}{os.defpath}:/usr/sbin:/sbin",
            "HOME": str(self.work / "home"),
            "LANG": "C.UTF-8",
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "DAGSTER_DISABLE_TELEMETRY": "1",
        }
        (self.work / "home").mkdir(exist_ok=True)
        # Files, because a process that the notebook leaves behind would hold a pipe open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                [*_LOOPBACK_ONLY, *command],
                cwd=self.work / "project",
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit)
            # Both runners' kernels end when they see their parent gone.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            out.seek(0)
            errors.seek(0)
            return process.wait(), out.read(), errors.read()
