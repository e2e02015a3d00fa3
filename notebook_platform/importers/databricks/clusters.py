"""Translates a task's cluster to a size, Spark settings and environment variables."""

import re
from typing import Any

from notebook_platform.importers.databricks.fields import Fields
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind
from notebook_platform.registry.models.compute import Size

_AWS_CORES = {"medium": 1, "large": 2, "xlarge": 4}
# These settings name Databricks' machines, its own classes or a cloud's storage keys.
_FOREIGN_SETTING = re.compile(
    r"(fs|dfs|hive|javax|datanucleus)\.|spark\.(?!sql\.)|spark\.sql\.(extensions|catalog|hive|warehouse)"
)
_FOREIGN_VARIABLES = ("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON", "JNAME")


def cores_of(node_type: str) -> int | None:
    """Returns a node type's cores, by the naming schemes of AWS, Azure and Google Cloud."""
    if aws := re.fullmatch(r"[\w-]+\.(?:(\d+)x|(?=medium|large|xlarge))(\w+)", node_type):
        return 4 * int(aws[1]) if aws[1] else _AWS_CORES.get(aws[2])
    if older := re.fullmatch(r"(?i)Standard_DS?(1?)([1-5])(_v2)?", node_type):
        # These Azure numbers are ranks rather than cores.
        return 1 << (int(older[2]) - (0 if older[1] else 1))
    others = re.fullmatch(r"(?i:Standard_[A-Z]+(\d+).*)|\w+-[a-z]+-(\d+)(?:-lssd)?", node_type)
    return int(others[1] or others[2]) if others else None


def cluster_keys(translation: Translation, task: Fields) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if "existing_cluster_id" in task:
        translation.note(Kind.LEFT_OUT, "existing_cluster_id: the task runs on this machine.")
    task.skip("existing_cluster_id")
    with translation.optional_part("The cluster"):
        cluster = task.section("new_cluster")
        if name := task.text("job_cluster_key"):
            for shared in translation.settings.sections("job_clusters"):
                if shared.text("job_cluster_key") == name:
                    cluster = shared.section("new_cluster")
        with translation.optional_part("The cluster's size"):
            keys["compute"] = _compute(translation, cluster)
        keys["spark"] = _portable_settings(translation, cluster, "spark_conf")
        keys["env"] = _portable_settings(translation, cluster, "spark_env_vars")
    return keys


def _portable_settings(translation: Translation, cluster: Fields, key: str) -> dict[str, str]:
    given, kept = cluster.section(key), {}
    for name in given:
        if _FOREIGN_SETTING.match(name) or name in _FOREIGN_VARIABLES:
            continue
        with translation.optional_part(name):
            value = given.text(name) or ""
            if re.search(r"\{\{\s*secrets/", value):
                text = f"{key}.{name}, a secret. Read it in the notebook with dbutils.secrets.get."
                translation.note(Kind.LEFT_OUT, text)
            else:
                kept[name] = value
    return kept


def _size(translation: Translation, node_type: str) -> Size | None:
    if (cores := cores_of(node_type)) is None:
        translation.note(Kind.LEFT_OUT, f"The node type {node_type}, whose size is not known.")
        return None
    return next((size for size in Size if size.cu >= cores), Size.XLARGE_4)


def _compute(translation: Translation, cluster: Fields) -> dict[str, Any]:
    node_type = cluster.text("node_type_id")
    driver_type = cluster.text("driver_node_type_id") or node_type
    if not driver_type or (size := _size(translation, driver_type)) is None:
        return {}
    scale = cluster.section("autoscale")
    fewest, fixed = scale.number("min_workers"), cluster.number("num_workers")
    most = scale.number("max_workers") or fixed or 0
    executor = _size(translation, node_type or driver_type) or size
    resources = translation.context.project.platform.compute
    for name, resource in resources.items():
        if most and resource.offers_executors and size.cu + most * executor.cu <= resource.cu:
            translation.note(Kind.CHANGED, f'The cluster runs on the compute resource "{name}".')
            counts = {"min_executors": max(1, fewest or 1), "max_executors": most}
            counts = counts if scale else {"executors": most}
            return {"resource": name, "size": size.value, "executor_size": executor.value, **counts}
    compute = {}
    if resources:
        name = max(
            resources, key=lambda name: (resources[name].kind == "local", resources[name].cu)
        )
        fitting = [one for one in Size if one.cu <= min(size.cu, resources[name].cu)]
        compute["resource"], size = name, fitting[-1]
    text = f"{driver_type} became the size {size} ({size.cu} CU)."
    if most:
        text += (
            f" Its workers (up to {most}) need a Spark or Kubernetes resource of that size in "
            "platform.yaml; until then Spark runs on the one node."
        )
    translation.note(Kind.CHANGED, text)
    return compute | {"size": size.value}
