import jsonschema
import pytest
from ruamel.yaml import YAML

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.findings import RegistryError
from notebook_platform.registry.loader import load_registry, load_workflow, name_of, workflow_names
from notebook_platform.registry.names import safe_name, step_key
from notebook_platform.registry.schema import json_schema
from notebook_platform.registry.values import typed_argument
from notebook_platform.validation.project import validate

CLEAN = """\
parameters:
  zip: {type: string, default: "00123"}
  version: {type: string, default: "1.10"}
  at: "06:00"
  country: "no"
tasks:
  - {name: "1", notebook: a.ipynb, timeout: 90s, disabled: false}
  - {name: b, notebook: a.ipynb, depends_on: ["1"], run_if: ALL_SUCCESS}
"""
TASK = "tasks: [{name: a, notebook: a.ipynb}]\n"


def mistakes(sandbox, text):
    sandbox.notebook("a.ipynb", "pass")
    sandbox.workflow("w", text)
    return validate(sandbox.project)


def test_every_mistake_is_reported_at_once_with_its_place(sandbox):
    found = mistakes(
        sandbox,
        """
        descripton: Typo
        tasks:
          - name: load
            notebook: missing.ipynb
            depends_on: [clean]
            retries: many
          - name: clean
            notebook: a.ipynb
            depends_on: [load]
          - name: side
            notebok: a.ipynb
          - name: report
            notebook: a.ipynb
            depends_on: [laod]
            parameters:
              a: "x {{job.nmae}}"
              b: "{{tasks.side.values.n}}"
          - {name: side, notebook: a.ipynb}
        """,
    )
    assert [(one.line, one.column, one.code) for one in found] == [
        (1, 1, "unknown-key"),
        (4, 15, "missing-notebook"),
        (5, 17, "cycle"),
        (6, 14, "wrong-type"),
        (11, 5, "unknown-key"),
        (14, 18, "unknown-task"),
        (16, 13, "bad-reference"),
        (17, 10, "not-an-ancestor"),
        (17, 10, "unset-task-value"),
        (18, 12, "duplicate-task"),
    ]
    assert all(one.hint and one.excerpt for one in found)
    assert "load -> clean -> load" in found[2].message
    assert str(found[5]) == (
        'workflows/w.yaml:14:18: unknown-task: "report" depends on "laod", which does not exist.\n'
        "  14 |     depends_on: [laod]\n"
        '  Did you mean "load"?'
    )


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("", "missing-key", "Add tasks:"),
        ("- a\n", "wrong-type", "keys with values"),
        ("tasks: []\n", "bad-value", "at least 1"),
        ("tasks:\n\t- name: a\n", "syntax", "tabs"),
        ("tasks: [a]\n", "wrong-type", "keys with values"),
        ("tasks: [{name: a}]\n", "bad-value", "nothing to run"),
        (TASK + TASK, "duplicate-key", "line 1"),
        (TASK + "---\n" + TASK, "syntax", "more than one"),
        (TASK + "description: {{job.id}}\n", "syntax", "in quotes"),
        (TASK + "description: !!python/object:os.system x\n", "syntax", "not supported"),
        (TASK + "timeout: soon\n", "bad-value", "30s"),
        (TASK + "parameters: {n: {type: integer, default: 1.5}}\n", "bad-value", "an integer"),
        (TASK + "parameters: {n: {type: intger}}\n", "bad-value", '"integer"'),
        (TASK + "parameters: {n: {type: date, defualt: 1}}\n", "unknown-key", '"default"'),
        (TASK + "parameters: {n: '{{task.name}}'}\n", "bad-reference", "default"),
        ("tasks: [{name: a, notebook: a.ipynb, run_if: ONE_FAILED}]", "no-upstream", "depends_on"),
        ("tasks: [{name: a, notebook: a.ipynb, run_if: ALL_SUCESS}]", "bad-value", "ALL_SUCCESS"),
        (
            "tasks: [{name: a, notebook: a.ipynb, run_if: {any: {b: FAILED}}}]",
            "unknown-task",
            "run_if",
        ),
        (
            "tasks: [{name: a, notebook: a.ipynb, env: {A: '{{jbo.id}}'}}]",
            "not-a-reference",
            '"job"',
        ),
        ("a: &a [*a]\n", "too-large", "aliases"),
        pytest.param("a: " + "[" * 5000, "syntax", "nested", id="deep"),
        pytest.param("#" * 3_000_000, "too-large", "2 MiB", id="long"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "too-large",
            "aliases",
            id="alias-bomb",
        ),
    ],
)
def test_a_mistake_names_its_cause(sandbox, text, code, words):
    [found] = mistakes(sandbox, text)
    assert found.code == code
    assert words in str(found)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.yml", CLEAN.encode()),
        ("team/w.YAML", CLEAN.encode()),
        ("w.yaml", CLEAN.encode("utf-8-sig")),
        ("w.yaml", CLEAN.replace("\n", "\r\n").encode()),
        ("w.yaml", f"---\n{CLEAN}schedules:\n#  - {{}}\n---\n".encode()),
        ("w.yaml", CLEAN.replace('"', "").encode()),
        ("w.yaml", CLEAN.replace("ALL_SUCCESS", "all_success").replace("false", "no").encode()),
        ("w.yaml", CLEAN.replace('["1"]', "1").replace("90s", "1m 30s").encode()),
        (
            "w.yaml",
            (
                "x-all: &all {notebook: a.ipynb}\n" + CLEAN.replace("notebook: a.ipynb", "<<: *all")
            ).encode(),
        ),
    ],
)
def test_files_as_people_save_them_load_alike(sandbox, name, content):
    sandbox.workflow("clean", CLEAN)
    sandbox.write(f"workflows/{name}", "").write_bytes(content)
    clean, saved = (load_workflow(sandbox.project, one) for one in ("clean", "w"))
    assert saved.model_dump(exclude={"name"}) == clean.model_dump(exclude={"name"})
    defaults = [typed_argument(one.default, one.type).value for one in saved.parameters.values()]
    assert defaults == ["00123", "1.10", "06:00", "no"]


def test_a_file_that_is_not_utf8_says_so(sandbox):
    sandbox.workflow("w", "").write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(RegistryError, match="Save it as UTF-8"):
        load_workflow(sandbox.project, "w")


def test_a_bare_value_gives_its_type(sandbox):
    values = (
        "{a: 1, b: 1.5, c: true, d: 2026-01-31, e: 2026-01-31T06:00:00Z, f: [1], g: 007, h: '1'}"
    )
    sandbox.workflow("w", f"{TASK}parameters: {values}")
    assert [one.type for one in load_workflow(sandbox.project, "w").parameters.values()] == [
        *("integer", "double", "boolean", "date", "timestamp", "json", "string", "string")
    ]


def test_a_broken_workflow_stays_listed_and_spares_the_others(sandbox):
    sandbox.workflow("good", TASK)
    sandbox.workflow("bad", "tasks: [")
    sandbox.workflow(".ipynb_checkpoints/good-checkpoint", f"name: good\n{TASK}")
    sandbox.workflow("bundle", "resources: {jobs: {}}")
    registry = load_registry(sandbox.project)
    assert [name_of(file) for file in registry.files] == ["bad", "good"]
    assert list(registry.workflows) == ["good"]


def test_a_workflow_is_found_by_its_name_or_its_jobs(sandbox):
    sandbox.workflow("other", f"name: Daily sales\n{TASK}")
    for name in ("Daily sales", safe_name("Daily sales")):
        assert load_workflow(sandbox.project, name).name == "Daily sales"
    with pytest.raises(NbpError, match='Did you mean "Daily sales"'):
        load_workflow(sandbox.project, "daily_sales")


def test_a_file_that_is_no_yaml_still_answers_to_its_name(sandbox):
    sandbox.workflow("w", "name: daily\ntasks:\n\t- {}")
    with pytest.raises(RegistryError, match="tabs"):
        load_workflow(sandbox.project, "daily")


def test_the_quick_list_of_names_agrees_with_loading(sandbox):
    starts = [
        "",
        "name: one\n",
        "name: 'a b' # c\n",
        '"name": q\n',
        "name: two\n  lines\n",
        "name:\n",
    ]
    for index, start in enumerate(starts):
        sandbox.workflow(f"w{index}", start + TASK)
    sandbox.workflow("json", '{"name": "j", "tasks": []}')
    sandbox.workflow("bundle", "resources: {}")
    loaded = [name_of(file) for file in load_registry(sandbox.project).files]
    assert (
        workflow_names(sandbox.project)
        == loaded
        == ["j", "w0", "one", "a b", "q", "two lines", "w5"]
    )


def test_two_files_with_one_name_are_both_refused(sandbox):
    sandbox.workflow("w", TASK)
    sandbox.workflow("copy", f"name: w\n{TASK}")
    assert load_registry(sandbox.project).workflows == {}
    with pytest.raises(RegistryError, match=r"also defined in workflows/w\.yaml"):
        load_workflow(sandbox.project, "w")


def test_a_mistake_in_platform_yaml_shows_no_value(sandbox):
    sandbox.write("platform.yaml", "secrets: {db: hunter2}\nlimit: hunter2\n")
    found = mistakes(sandbox, TASK)
    assert [(one.file, one.line) for one in found] == [("platform.yaml", 1), ("platform.yaml", 2)]
    assert "hunter2" not in "".join(map(str, found))


@pytest.mark.parametrize("value", ["*hunter2", "!hunter2", "!hunter2!a b", "{value:hunter2}"])
def test_a_password_that_yaml_misreads_is_not_quoted(sandbox, value):
    sandbox.write("platform.yaml", f"secrets:\n  db:\n    password: {value}\n")
    found = mistakes(sandbox, TASK)
    assert {(one.file, one.line) for one in found} == {("platform.yaml", 3)}
    assert "hunter2" not in "".join(map(str, found))


def test_names_map_to_dagster_names_without_collisions():
    names = ["a b", "a-b", "a_b", "a__b", "a.b", "_a", "a", "á", "集計", "報告", "class", "input"]
    keys = {step_key(workflow, task) for workflow in names for task in names}
    assert len(keys) == len(names) ** 2
    assert all(key.isascii() and key.isidentifier() for key in keys)


def test_the_schema_takes_what_people_type_and_refuses_a_typo():
    read = YAML(typ="safe").load
    schema = json_schema("workflow")
    typed = CLEAN.replace("ALL_SUCCESS", "all_success").replace('["1"]', "1")
    jsonschema.validate(read(typed), schema)
    with pytest.raises(jsonschema.ValidationError, match="depends-on"):
        jsonschema.validate(read(CLEAN.replace("depends_on", "depends-on")), schema)
    jsonschema.validate({"secrets": {"db": {"key": {"env": "KEY"}}}}, json_schema("platform"))


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("workflows/w.yaml", "name:~w\ntasks: [{name: a, sql: SELECT 1}]", 1),
        ("workflows/w.yaml", "tasks:\n  - name: a\n~~~~sql: SELECT 1", 3),
        ("platform.yaml", "compute:\n  shared:\n    cu:~8", 3),
    ],
)
def test_a_no_break_space_is_named_with_its_line(sandbox, file, text, line):
    sandbox.write(file, text.replace("~", "\N{NO-BREAK SPACE}"))
    assert f"Line {line} holds a no-break space" in validate(sandbox.project)[0].hint
