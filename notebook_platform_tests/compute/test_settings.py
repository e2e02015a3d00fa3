import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.compute.grants import load_grant, save_grant
from notebook_platform.compute.pods import task_pod
from notebook_platform.compute.process_limits import gpu_variables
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


@pytest.mark.parametrize(
    ("slices", "units", "charged"), [(1, "1", 1), (4, "2", 0.5), (10, "3", 0.3)]
)
def test_a_pod_gets_whole_gpu_units_which_the_quota_counts(slices, units, charged):
    sized = spec("medium", 0.3, kind="kubernetes", gpu_slices=slices)
    amounts = {"cpu": "2000m", "memory": "8192Mi", "nvidia.com/gpu": units}
    resources = task_pod("job", "t", sized, {}, None)["container_config"]["resources"]
    assert resources == {"requests": amounts, "limits": amounts}
    assert sized.total_gpu == charged


def test_values_reach_a_pod_unexpanded():
    env = task_pod("job", "t", None, {"A": "$(PASSWORD)"}, None)["container_config"]["env"]
    assert {"name": "A", "value": "$$(PASSWORD)"} in env


@pytest.mark.parametrize(
    ("devices", "inherited", "positions", "visible"),
    [
        ([], {}, [], ""),
        ([], {}, ["1", "0"], "0,1"),
        ([], {"CUDA_VISIBLE_DEVICES": "4, 6"}, ["1"], "6"),
        (["GPU-a", "GPU-b"], {"CUDA_VISIBLE_DEVICES": "4,6"}, ["1"], "GPU-b"),
    ],
)
def test_a_task_sees_only_its_own_gpus(devices, inherited, positions, visible):
    sized = spec(gpus=2, gpu_devices=devices)
    assert gpu_variables(sized, positions, inherited) == {"CUDA_VISIBLE_DEVICES": visible}


def test_a_gpu_that_the_runner_cannot_see_is_an_error():
    with pytest.raises(TaskError, match="more GPUs than"):
        gpu_variables(spec(gpus=2), ["1"], {"CUDA_VISIBLE_DEVICES": "0"})


def test_a_step_reads_what_the_run_worker_granted(tmp_path):
    sized = spec("large", 0.5, Executors(), kind="kubernetes", memory_per_cu="1.5 GB")
    save_grant(tmp_path, "w__t", sized, [{"0": 0.5}])
    grant = load_grant(tmp_path, "w__t")
    assert (grant.spec, grant.placement) == (sized, [{"0": 0.5}])
