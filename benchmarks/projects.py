"""Writes the same work as a registry, as stock dagstermill jobs and as a papermill loop."""

import json
from pathlib import Path

import nbformat

from benchmarks.measuring import Command

SMALL = ("x = 1", "total = sum(range(1000)) + x", "print(total)")
HOLDS = (
    "import os, pathlib, time",
    "pathlib.Path(f'held-{os.getpid()}').touch()",
    "while not os.path.exists('release'): time.sleep(0.1)",
)
RAY_JOB = """
import ray

ray.init()
square = ray.remote(lambda number: number * number)
print(sum(ray.get([square.remote(number) for number in range(200)])))
"""

_STOCK = """
import dagster as dg
import dagstermill

ops = [
    dagstermill.define_dagstermill_op(
        f"t{{n}}",
        {notebook!r},
        ins={{"after": dg.In(dg.Nothing)}} if {chained} and n else {{}},
        output_notebook_name="notebook",
    )
    for n in range({tasks})
]


storage = dagstermill.local_output_notebook_io_manager


@dg.job(resource_defs={{"output_notebook_io_manager": storage}})
def job():
    last = None
    for op in ops:
        last = op(after=last) if {chained} and last else op()
"""
_PAPERMILL = """
import papermill

for n in range({tasks}):
    papermill.execute_notebook("small.ipynb", f"out-{{n}}.ipynb", progress_bar=False)
"""


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "home").mkdir(parents=True)
        (folder / "home" / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
        (folder / "workflows").mkdir()
        self.notebook("small", *SMALL)
        self.notebook("holds", *HOLDS)

    def notebook(self, name: str, *sources: str) -> str:
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        return name

    def workflow(
        self,
        name: str,
        tasks: int,
        notebook: str = "small",
        *,
        chained: bool = True,
        more: str = "",
    ) -> str:
        lines = ["tasks:"]
        for n in range(tasks):
            lines += [f"  - name: t{n}", f"    notebook: {notebook}.ipynb"]
            lines += [f"    depends_on: [t{n - 1}]"] if chained and n else []
        (self.folder / "workflows" / f"{name}.yaml").write_text("\n".join([*lines, more]))
        return name

    def ours(self, tasks: int, notebook: str = "small", *, chained: bool = True) -> Command:
        name = f"{notebook}_{'chain' if chained else 'fan'}_{tasks}"
        return self.command("nbp", "run", self.workflow(name, tasks, notebook, chained=chained))

    def ours_by_dagster(self, tasks: int) -> Command:
        name = self.ours(tasks).words[-1]
        return self.command(
            "dagster", "job", "execute", "-m", "notebook_platform.definitions", "-j", name
        )

    def stock(
        self, tasks: int, notebook: str = "small", *, chained: bool = True, at_once: int = 0
    ) -> Command:
        file = self.folder / f"stock_{notebook}_{chained}_{tasks}.py"
        path = str(self.folder / f"{notebook}.ipynb")
        file.write_text(_STOCK.format(notebook=path, chained=chained, tasks=tasks))
        words = ["dagster", "job", "execute", "-f", file.name, "-j", "job"]
        if at_once:
            config = {"execution": {"config": {"multiprocess": {"max_concurrent": at_once}}}}
            (self.folder / "config.yaml").write_text(json.dumps(config))
            words += ["--config", "config.yaml"]
        return self.command(*words)

    def papermill(self, tasks: int) -> Command:
        (self.folder / f"loop_{tasks}.py").write_text(_PAPERMILL.format(tasks=tasks))
        return self.command("python", f"loop_{tasks}.py")

    def command(self, *words: str) -> Command:
        return Command(self.folder, words)
