"""The docs' examples work, and what is generated is current."""

import re
import shlex

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.cli.main import COMMANDS
from notebook_platform.registry.loader import load_file
from notebook_platform.registry.parser import parse_workflow
from notebook_platform.registry.reference import reference
from notebook_platform_tests.projects import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
FILE_NAME = re.compile(r"# (workflows/\S+\.yaml|platform\.yaml)\n")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_files_are_valid_and_links_lead_somewhere(page, sandbox):
    for _, text in blocks(page):
        if named := FILE_NAME.match(text):
            file = sandbox.write(named[1], text)
            if named[1] == "platform.yaml":
                sandbox.project.platform_file.require()
                continue
            parse_workflow(file, named[1]).require()
            # A page need not show the settings and the other workflows that a file names.
            errors = load_file(sandbox.project, file).errors
            assert not [str(one) for one in errors if "platform.yaml" not in one.message + one.hint]
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def without_ids_and_times(text):
    return " ".join(re.sub(r"\b[0-9a-f]{8}\b|\d+\.\ds", "", text).split())


@pytest.mark.parametrize("page", [PAGES[0], DOCS / "tutorial.md"], ids=lambda page: page.name)
def test_a_walk_through_prints_what_it_shows(page, sandbox):
    run_id, pending = "RUN", {}
    for language, text in blocks(page):
        if language in ("yaml", "python"):
            pending[FILE_NAME.match(text)[1] if language == "yaml" else "notebooks/check.py"] = text
        for entry in text.split("$ nbp ")[1:] if language == "console" else ():
            command, _, shown = entry.partition("\n")
            while pending and command != "init":
                sandbox.write(*pending.popitem())
            words = shlex.split(command.replace("RUN", run_id))
            words += ["--no-open"] * (words[0] == "debug")
            done = sandbox.nbp(*words, code=1 if " failed " in shown else 0)
            printed = without_ids_and_times(done.stderr + done.stdout)
            for line in shown.splitlines():
                assert without_ids_and_times(line) in printed
            run_id = next(iter(re.findall(r"Run (\w+) of", done.stdout)), run_id)
    assert run_id != "RUN"


def test_the_registry_reference_is_current():
    assert (DOCS / "registry.md").read_text() == reference(), "Run `make docs`."


def test_every_page_error_code_and_command_is_listed():
    readme, errors, commands = (
        page.read_text() for page in (PAGES[0], DOCS / "errors.md", DOCS / "commands.md")
    )
    assert not [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme]
    assert not [code for code in ErrorCode if f"| `{code}` |" not in errors]
    assert not [command for command in COMMANDS if not re.search(rf"`{command}\b", commands)]
