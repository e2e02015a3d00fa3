import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.compute.grants import load_grant, save_grant
from notebook_platform.compute.pods import add_shared_memory, executor_pod, task_pod
from notebook_platform.compute.process_limits import gpu_variables
from notebook_platform.compute.quota import excess
from notebook_platform.compute.spark_settings import spark_settings
from notebook_platform.compute.specification import Executors
from notebook_platform.registry.models.compute import Size
from notebook_platform_tests.compute.specs import spec

GRID = {"kind": "spark", "master": "spark://127.0.0.1:7077"}


def test_a_standalone_cluster_is_limited_by_total_cores():
    settings = spark_settings(spec(executors=Executors(Size.MEDIUM, 0, 1, 3), **GRID))
    assert settings.items() >= {
        ("spark.master", GRID["master"]),
        ("spark.executor.cores", "2"),
        ("spark.executor.memory", "8192m"),
        ("spark.cores.max", "6"),
        ("spark.dynamicAllocation.enabled", "true"),
        ("spark.dynamicAllocation.minExecutors", "1"),
        ("spark.dynamicAllocation.maxExecutors", "3"),
    }


def test_on_one_machine_a_distributed_task_has_the_sum_of_its_cores():
    settings = spark_settings(spec(executors=Executors(Size.MEDIUM, 0, 2, 2, False)))
    assert settings["spark.master"] == "local[5]"


def test_an_executor_pod_holds_its_heap_and_overhead_within_its_size():
    settings = spark_settings(spec(executors=Executors(Size.MEDIUM), kind="kubernetes"))
    parts = (settings[f"spark.executor.{key}"] for key in ("memory", "memoryOverhead"))
    assert sum(int(part.removesuffix("m")) for part in parts) == 8192


@pytest.mark.parametrize(
    ("size", "gpu", "whole", "share"),
    [("large", 0.5, "1", "0.25"), ("large", 2.1, "3", "0.5"), ("small", 2, "2", "2")],
)
def test_spark_gets_whole_gpus_and_a_share_for_each_task(size, gpu, whole, share):
    settings = spark_settings(spec(executors=Executors(Size(size), gpu), **GRID))
    assert settings["spark.executor.resource.gpu.amount"] == whole
    assert settings["spark.task.resource.gpu.amount"] == share


@pytest.mark.parametrize(("slices", "units", "charged"), [(1, "1", 1), (2, "1", 0.5)])
def test_a_pod_gets_whole_gpu_units_which_the_quota_counts(slices, units, charged):
    sized = spec("medium", 0.3, kind="kubernetes", gpu_slices=slices)
    amounts = {"cpu": "2000m", "memory": "8192Mi", "nvidia.com/gpu": units}
    resources = task_pod("job", "t", sized, {}, None)["container_config"]["resources"]
    assert resources == {"requests": amounts, "limits": amounts}
    assert sized.total_gpu == charged


@pytest.mark.parametrize(
    ("asked", "is_refused"),
    [
        ({"gpu": 0.333, "executors": Executors(gpu=0.2, most=4)}, False),
        ({"gpu": 1}, True),
        ({"executors": Executors(gpu=0.5)}, True),
        ({"gpu": 0.2, "copies": 2}, True),
    ],
)
def test_a_pod_cannot_have_more_than_one_time_slice(asked, is_refused):
    problem = excess(spec(**asked, gpus=4, kind="kubernetes", gpu_slices=3))
    assert "Ask for 0.333 GPU or less" in problem[1] if is_refused else problem is None


@pytest.mark.parametrize(("gpu", "hidden"), [(0, "void"), (1, None)])
def test_executors_see_gpus_only_if_they_ask_whatever_their_driver_sees(gpu, hidden):
    labels = {"nbp/job": "j", "nbp/claim": "c"}
    env = [] if hidden else [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    driver = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "task", "env": env}]},
    }
    executors = Executors(gpu=gpu)
    pod = executor_pod(driver, spec(executors=executors, kind="kubernetes"), "python")
    env = {item["name"]: item["value"] for item in pod["spec"]["containers"][0]["env"]}
    assert env.get("NVIDIA_VISIBLE_DEVICES") == hidden and pod["metadata"]["labels"] == labels
    standalone = spark_settings(spec(executors=executors, gpus=1, **GRID))
    assert standalone.get("spark.executorEnv.CUDA_VISIBLE_DEVICES") == (hidden and "")


def test_a_pods_own_shared_memory_is_kept():
    mounts = [{"name": "own", "mountPath": "/dev/shm/"}]
    pod = {"spec": {"containers": [{"name": "task", "volumeMounts": mounts}]}}
    add_shared_memory(pod)
    assert len(mounts) == 1 and "volumes" not in pod["spec"]


def test_values_reach_a_pod_unexpanded():
    env = task_pod("job", "t", None, {"A": "$(PASSWORD)"}, None)["container_config"]["env"]
    assert {"name": "A", "value": "$$(PASSWORD)"} in env


@pytest.mark.parametrize(
    ("devices", "inherited", "positions", "visible"),
    [
        ([], {}, [], ""),
        ([], {}, ["1", "0"], "1,0"),
        ([], {"CUDA_VISIBLE_DEVICES": "4, 6"}, ["1"], "6"),
        (["GPU-a", "GPU-b"], {"CUDA_VISIBLE_DEVICES": "4,6"}, ["1"], "GPU-b"),
    ],
)
def test_a_task_sees_only_its_own_gpus(devices, inherited, positions, visible):
    sized = spec(gpus=2, gpu_devices=devices)
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if visible else {}
    assert gpu_variables(sized, positions, inherited) == {"CUDA_VISIBLE_DEVICES": visible, **order}


@pytest.mark.parametrize(("devices", "order"), [([], "FASTEST_FIRST"), (["1"], "PCI_BUS_ID")])
def test_an_inherited_order_holds_only_for_inherited_indexes(devices, order):
    inherited = {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    variables = gpu_variables(spec(gpus=1, gpu_devices=devices), ["0"], inherited)
    assert variables["CUDA_DEVICE_ORDER"] == order


def test_a_gpu_that_the_runner_cannot_see_is_an_error():
    with pytest.raises(TaskError, match="more GPUs than"):
        gpu_variables(spec(gpus=2), ["1"], {"CUDA_VISIBLE_DEVICES": "0"})


def test_a_step_reads_what_the_run_worker_granted(tmp_path):
    sized = spec("large", 0.5, Executors(), kind="kubernetes", memory_per_cu="1.5 GB")
    save_grant(tmp_path, "w__t", sized, [{"0": 0.5}])
    grant = load_grant(tmp_path, "w__t")
    assert (grant.spec, grant.placement) == (sized, [{"0": 0.5}])
