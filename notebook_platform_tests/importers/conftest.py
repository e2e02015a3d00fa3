import json
from dataclasses import dataclass
from textwrap import dedent, indent

import pytest
from click.testing import CliRunner

from notebook_platform.cli.main import main
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.projects import Sandbox

NOTEBOOK = "# Databricks notebook source\nprint(1)\n"


@dataclass
class Bundle(Sandbox):
    """A folder that is not a project yet, with a notebook in src/load.py."""

    def job(self, text, *, root="", key="etl"):
        self.write(
            "databricks.yml", "bundle: {name: shop}\ninclude: [resources/*.yml]\n" + dedent(root)
        )
        body = indent(dedent(text).strip("\n"), " " * 6)
        self.write(f"resources/{key}.yml", f"resources:\n  jobs:\n    {key}:\n{body}\n")

    def task(self, keys, *, root="", job=""):
        self.job(f"tasks: [{{task_key: t, {keys}}}]\n{dedent(job)}", root=root)

    def export(self, data, name="job.json"):
        return self.write(name, json.dumps(data))

    def invoke(self, *arguments, path=".", code=0):
        line = ["-C", self.root, "import", "databricks", self.root / path, *arguments]
        result = CliRunner().invoke(main, list(map(str, line)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def report(self, *arguments, **options):
        return json.loads(self.invoke(*arguments, "--json", **options).stdout)

    def notes(self, *arguments, **options):
        return "\n".join(self.report(*arguments, **options)["notes"])

    def reason(self, *arguments, **options):
        [refused] = self.report(*arguments, code=1, **options)["refused"]
        return refused["reason"]

    def loaded(self, name="etl"):
        return load_workflow(self.project, name)

    def imported(self, *arguments, name="etl", **options):
        self.invoke("--force", *arguments, **options)
        return self.loaded(name)


@pytest.fixture
def bundle(tmp_path):
    made = Bundle((tmp_path / "shop").resolve())
    made.write("src/load.py", NOTEBOOK)
    return made
