import json

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import NbpError
from notebook_platform.compute.overrides import from_config, from_pairs
from notebook_platform.compute.resolver import specify
from notebook_platform.compute.specification import Executors
from notebook_platform.registry.findings import RegistryError
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.compute import Compute, Size
from notebook_platform.validation.compute import check
from notebook_platform_tests.compute.specs import spec

PLATFORM = """
compute:
  shared: {cu: 8}
  tiny: {cu: 3}
  cards: {cu: 8, gpu: 2, defaults: {size: medium, gpu: 0.5}}
  cluster: {kind: kubernetes, cu: 16, gpu: 4}
  grid:
    kind: spark
    master: spark://127.0.0.1:7077
    cu: 32
    defaults: {executor_size: medium, min_executors: 2, max_executors: 4}
git:
  code: {url: "file:///nowhere"}
"""


@pytest.fixture
def load(sandbox):
    def load(task, workflow="", platform=PLATFORM, runs="notebook: n.ipynb"):
        sandbox.write("platform.yaml", platform)
        sandbox.workflow("w", f"{workflow}\ntasks:\n  - {{name: t, {runs}, {task}}}\n")
        return load_workflow(sandbox.project, "w")

    return load


@pytest.fixture
def resolve(sandbox, load):
    def resolve(task, changes=None, **options):
        workflow, project = load(task, **options), sandbox.project
        overrides = from_config(workflow, from_pairs(workflow, project.platform, changes or {}))
        return specify(project, workflow, workflow.tasks[0], overrides)

    return resolve


@pytest.mark.parametrize(
    ("compute", "words", "cu"),
    [
        ("shared", "large (4 CU)", 4),
        ("tiny", "medium (2 CU)", 2),
        ("{resource: shared, size: XLarge}", "xlarge (8 CU)", 8),
        ("cards", "medium (2 CU, 0.5 GPU)", 2),
        ("{resource: cards, gpu: 0}", "medium (2 CU)", 2),
        ("grid", "driver small (1 CU), 2 to 4 executors medium (2 CU)", 9),
        ("{resource: grid, size: medium}", "medium (2 CU)", 2),
        ("{resource: grid, executors: 3}", "driver small (1 CU), 3 executors medium (2 CU)", 7),
        ("{resource: grid, max_executors: 1}", "driver small (1 CU), 1 executor medium (2 CU)", 3),
        (
            "{resource: grid, min_executors: 6}",
            "driver small (1 CU), 6 executors medium (2 CU)",
            13,
        ),
        (
            "{resource: cluster, mode: distributed}",
            "driver small (1 CU), 1 executor small (1 CU)",
            2,
        ),
    ],
)
def test_a_task_takes_its_resources_defaults_or_sets_its_own(resolve, compute, words, cu):
    found = resolve(f"compute: {compute}")
    assert (found.in_words(), found.total_cu) == (words, cu)


def test_a_task_with_no_compute_reserves_nothing(resolve):
    assert resolve("") is None


def test_a_branch_reserves_nothing_under_a_workflows_compute(resolve):
    branch = 'condition: {left: a, op: "==", right: a}'
    assert resolve("", workflow="compute: shared", runs=branch) is None


def test_a_sql_task_reserves_no_executors_or_gpus(resolve):
    workflow = "compute: {resource: cluster, size: medium, gpu: 1, executors: 2}"
    assert resolve("", workflow=workflow, runs="sql: SELECT 1").in_words() == "medium (2 CU)"


def test_a_task_inherits_only_the_resource_of_its_workflow(resolve):
    found = resolve("compute: {size: small}", workflow="compute: {resource: cluster, executors: 2}")
    assert (found.resource_name, found.in_words()) == ("cluster", "small (1 CU)")


def test_a_size_needs_no_declared_resource(resolve):
    found = resolve("compute: {size: 4xlarge, executors: 2}", platform="")
    assert (found.resource_name, found.process_cu) == (None, 18)


@pytest.mark.parametrize(("resource", "mode"), [("cluster", "distributed"), ("shared", "single")])
def test_a_git_notebook_is_distributed_where_that_is_offered(resolve, resource, mode):
    runs = "notebook: {git: code, path: n.ipynb}"
    assert resolve(f"compute: {resource}", runs=runs).mode == mode


@pytest.mark.parametrize(
    ("stored", "compute", "mode"),
    [
        (None, "cluster", "single"),
        ("distributed", "cluster", "distributed"),
        ("single", "grid", "single"),
        ("distributed", "{resource: cluster, mode: single}", "single"),
    ],
)
def test_a_workspace_notebook_has_the_mode_in_its_metadata(sandbox, resolve, stored, compute, mode):
    notebook = nbformat.v4.new_notebook(metadata={"compute": {"mode": stored}} if stored else {})
    nbformat.write(notebook, sandbox.root / "n.ipynb")
    assert resolve(f"compute: {compute}").mode == mode


@pytest.mark.parametrize(
    ("compute", "copies", "cu"),
    [
        ("shared", 3, 6),
        ("{resource: shared, size: large}", 2, 8),
        ("{resource: cards, size: small, gpu: 0.6}", 2, 2),
    ],
)
def test_a_loop_reserves_for_the_iterations_that_fit(resolve, compute, copies, cu):
    found = resolve(f"compute: {compute}, for_each: {{inputs: [1, 2, 3], concurrency: 3}}")
    assert (found.copies, found.total_cu) == (copies, cu)


def test_a_launch_changes_only_the_keys_that_it_names(resolve):
    changes = {"size": "large", "t.size": "medium", "t.max_executors": "5", "resource": "cluster"}
    found = resolve("compute: {resource: grid, executors: 2, executor_size: large}", changes)
    assert found.resource_name == "cluster"
    assert found.in_words() == "driver medium (2 CU), 1 to 5 executors large (4 CU)"


def test_a_launch_can_make_a_distributed_task_a_single_node(resolve):
    assert resolve("compute: {resource: grid, executors: 2}", {"mode": "single"}).executors is None


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"sise": "small"}, 'Did you mean "size"'),
        ({"size": "huge"}, 'size is "huge"'),
        ({"gpu": "nan"}, 'gpu is "nan"'),
        ({"executors": "0"}, "greater than or equal to 1"),
        ({"tt.size": "small"}, 'Did you mean "t"'),
        ({"resource": "sharde"}, 'Did you mean "shared"'),
        ({"json": "absent.json"}, "cannot read absent.json"),
    ],
)
def test_a_bad_change_names_its_cause(resolve, changes, said):
    with pytest.raises(NbpError, match=said):
        resolve("compute: shared", changes)


@pytest.mark.parametrize(
    ("compute", "said"),
    [
        ("sharde", 'Did you mean "shared"'),
        ("{size: small}", "several compute resources"),
        ("{resource: grid, executors: 2, max_executors: 3}", "both fixed and dynamic"),
        ("{resource: grid, min_executors: 4, max_executors: 3}", "above max_executors"),
        ("{resource: grid, mode: single, executors: 3}", "A single node has no executors"),
        ("{resource: grid, driver_size: small}", "Write size"),
        ("{resource: cards, gpu: -1}", "greater than or equal to 0"),
    ],
)
def test_a_bad_specification_is_reported_at_its_line(load, compute, said):
    with pytest.raises(RegistryError, match=f"(?s)w.yaml:2:.*{said}"):
        load(f"compute: {compute}")


@pytest.mark.parametrize(
    ("resource", "said"),
    [
        ("{cu: 0}", "greater than or equal to 1"),
        ("{cu: 4, namespace: x}", "set kind: kubernetes"),
        ("{cu: 4, kind: spark}", "needs its master"),
        ("{cu: 4, memory_per_cu: 4}", "like 512MB or 4GB"),
        ("{cu: 4, gpu: 2, gpu_devices: [0, 0]}", "different gpu_devices"),
    ],
)
def test_a_bad_resource_is_reported(sandbox, resource, said):
    sandbox.write("platform.yaml", f"compute:\n  r: {resource}")
    assert said in "".join(map(str, sandbox.project.platform_file.errors))


@pytest.mark.parametrize(
    ("compute", "said"),
    [
        ("{resource: tiny, size: large}", 'needs 4 CU, but the maximum of compute "tiny" is 3 CU'),
        (
            "{resource: cluster, executor_size: large, max_executors: 4}",
            "needs 17 CU (executors 4 x 4 + driver 1), but the maximum of",
        ),
        ("{resource: shared, gpu: 0.5}", 'the maximum of compute "shared" is 0 GPU'),
        ("{resource: cards, gpu: 2.5}", 'needs 2.5 GPU, but the maximum of compute "cards" is 2'),
        (
            "{resource: cluster, gpu: 0.5, executor_gpu: 0.5, executors: 4}",
            "needs 5 GPU (executors 4 x 1 + driver 1, rounded up",
        ),
        ("{resource: cluster, size: large, executor_size: large, executors: 3}", None),
        ("{resource: cards, gpu: 0.2, executor_gpu: 0.6, executors: 3, size: small}", None),
    ],
)
def test_validation_gives_the_sum_and_the_maximum(sandbox, load, compute, said):
    messages = [found.message for found in check(load(f"compute: {compute}"), sandbox.project)]
    assert [said in text and "QuotaExceeded" in text for text in messages] == [True] * bool(said)


amounts = st.integers(0, 8000).map(lambda thousandths: thousandths / 1000)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from(Size), amounts, st.sampled_from(Size), amounts, st.integers(1, 9))
def test_the_json_form_converts_both_ways(size, gpu, executor_size, executor_gpu, count):
    node = {"size": size, "gpu": gpu}
    shared = {**node, "mode": "distributed", "executor_size": executor_size}
    shared["executor_gpu"] = executor_gpu
    for executors, keys in [
        (None, {**node, "mode": "single"}),
        (
            Executors(executor_size, executor_gpu, count, count, False),
            {**shared, "executors": count},
        ),
        (
            Executors(executor_size, executor_gpu, count, 10),
            {**shared, "min_executors": count, "max_executors": 10},
        ),
    ]:
        form = spec(size, gpu, executors).json_form()
        assert Compute.model_validate(form).given() == keys


def edited_form(folder, old, new):
    text = json.dumps(spec().json_form())
    assert old in text
    (folder / "form.json").write_text(text.replace(old, new), "utf-8-sig")
    return {"t.json": str(folder / "form.json")}


def test_a_value_of_the_json_form_may_change(resolve, tmp_path):
    changes = edited_form(tmp_path, '"PropertyValue": "2"', '"PropertyValue": "1"')
    assert resolve("compute: cluster", changes).executors == Executors()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("DriverCU", "DriverCores", '"DriverCores" is not a key'),
        ("[{", '[{"PropertyKey": "Image", "PropertyValue": "x"}, {', '"Image" is not a key'),
        ("DriverGPU", "ExecutorGPU", "ExecutorGPU is in RuntimePropertyList twice"),
        ('"small"', '"tiny"', '"tiny" is not a value for DriverCU'),
        ('"DYNAMIC"', '"AUTO"', "Write DYNAMIC or FIXED"),
        ('"PropertyKey": "Style"', '"Key": "Style"', "PropertyKey"),
    ],
)
def test_the_json_form_refuses_new_keys_and_bad_values(resolve, tmp_path, old, new, said):
    with pytest.raises(NbpError, match=said):
        resolve("compute: cluster", edited_form(tmp_path, old, new))
