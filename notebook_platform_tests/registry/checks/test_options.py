import pytest

from notebook_platform.registry.loader import load_registry

CONDITION = 'condition: {left: 1, op: "==", right: 1}'


def found(sandbox, keys):
    sandbox.workflow("child", "tasks: [{name: t, sql: SELECT 1}]")
    sandbox.workflow("w", f"tasks: [{{name: t, {keys}}}]")
    files = load_registry(sandbox.project).files
    return [(one.severity, one.message) for file in files for one in file.diagnostics]


@pytest.mark.parametrize(
    ("keys", "severity", "message"),
    [
        ("workflow: child, for_each: [1, 2], outputs: [O]", "error", "writes nothing itself"),
        ("workflow: child, outputs: [O]", "error", "writes nothing itself"),
        (f"{CONDITION}, outputs: [O]", "error", "writes nothing itself"),
        ("notebook: n.ipynb, arguments: [a]", "error", "take arguments: script, ray, wheel"),
        ("script: a.py, base_requirements: ml", "error", '"ml" is not under requirements'),
        ("script: a.py, env: {A=B: c}", "error", "cannot be the name"),
        ("sql: SELECT 1, requirements: [six]", "warning", "requirements: has no effect"),
        ("script: a.py, allow_shell_errors: true", "warning", "no effect on a script task"),
        (f"{CONDITION}, parameters: {{a: 1}}", "warning", "parameters: has no effect"),
        ("workflow: child, compute: {size: small}", "warning", "uses no compute"),
    ],
)
def test_a_key_that_does_not_suit_its_task_is_reported(sandbox, keys, severity, message):
    [(actual, said)] = found(sandbox, keys)
    assert (actual, message in said) == (severity, True)


def test_a_child_workflow_takes_parameters_and_an_environment(sandbox):
    assert found(sandbox, "workflow: child, env: {A: b}, for_each: [1]") == []
