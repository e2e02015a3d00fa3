"""What the runtime's patches assume of PySpark, Delta, MLflow, Ray and IPython. Look here after an upgrade.

None of these tests starts a JVM.
"""

import inspect
import pkgutil
import re
import runpy
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from notebook_platform.runtime.integrations import patches
from notebook_platform.runtime.integrations.mlflow import mlflow_patches
from notebook_platform.runtime.integrations.patches import PatchError
from notebook_platform.runtime.integrations.spark import hooks
from notebook_platform_tests.execution.attempts import run_cells
from notebook_platform_tests.projects import REPOSITORY

PATCHES = [
    *hooks.delta_patches(),
    *hooks.pyspark_patches(),
    *mlflow_patches(None, {"folder": "", "tags": {}}),
]
TARGETS = {
    f"{patch.owner.rpartition('.')[2].rpartition(':')[2]}.{name}": (patch, name)
    for patch in PATCHES
    for name in patch.names
    if not patch.adds and "model_registry" not in patch.owner
} | {"RegistryStore.__init__": (PATCHES[-3], "__init__")}

# The first parameters of each target, where a wrapper reads an argument by position or by name.
PARAMETERS = {
    r"SparkContext\.__init__": "self master appName",
    r"SparkContext\.(textFile|pickleFile)": "self name",
    r"SparkContext\.setCheckpointDir": "self dirName$",
    r"RDD\.saveAs\w*HadoopDataset": "self",
    r"SparkContext\.\w+|RDD\.saveAs\w+|JavaMLReader\.load|Catalog\.refreshByPath": "self path",
    r"MLReadable\.load": "cls path$",
    r"DataSourceRegistration\.register": "self dataSource$",
    r"DeltaTable\.forPath": "cls sparkSession path",
    r"DeltaTable\.isDeltaTable": "cls sparkSession identifier$",
    r"SparkSession\.__init__": "self sparkContext jsparkSession options$",
    r"SparkSession\.getActiveSession": "cls$",
    r"SparkSession\.sql": "self sqlQuery args kwargs$",
    r"SparkSession\.newSession|Catalog\.current\w+|\w+\.(__str__|getMessage)": "self$",
    r"RuntimeConfig\.set": "self key value$",
    r"Catalog\.setCurrentCatalog": "self catalogName$",
    r"Catalog\.(\w+Database|databaseExists|listTables|listViews|listFunctions)": "self dbName",
    r"Catalog\.list(Databases|Catalogs)": "self pattern",
    r"Catalog\.(getFunction|functionExists)": "self functionName",
    r"Catalog\.dropView": "self viewName",
    r"Catalog\.\w+|\w+\.(table|changes|toTable)": "self tableName",
    r"\w+\.insertInto": "self tableName overwrite",
    r"\w+\.saveAsTable": "self name format mode",
    r"DataFrameWriter\.save": "self path format mode",
    r"\w+\.(load|start)": "self path format",
    r"\w+\.(csv|json|orc|parquet|text|xml|save)": "self paths?",
    r"\w+\.jdbc": "self url table",
    r"\w+\.option": "self key value$",
    r"\w+\.options": "self options$",
    r"DataStreamReader\.schema": "self schema$",
    r"DataStreamWriter\.trigger": "self processingTime once continuous availableNow",
    r"\w+\.(format|using|mode|queryName|_sq)": r"self \w+$",
    r"DataFrame\.mergeInto": "self table",
    r"DataFrameWriterV2\.__init__": "self df table$",
    r"DeltaTable\.forName": "cls sparkSession tableOrViewName$",
    r"DeltaTable\.convertToDelta": "cls sparkSession identifier",
    r"DeltaTable\.clone\w*": r"self (\w+ )?target",
    r"DeltaTableBuilder\.(tableName|location)": r"self \w+$",
    r"DataStreamWriter\.foreachBatch": "self func$",
    r"MergeIntoWriter\.__init__": "self df table",
    r"SqlAlchemyStore\.__init__": "self db_uri default_artifact_root",
    r"RegistryStore\.__init__": "self db_uri",
    r"\w+\.create_run": "self experiment_id start_time tags",
    r"ActiveRun\.__exit__": r"self \w+ \w+ \w+$",
    # These wrappers pass every argument on as it came.
    r"databricks_utils\.get_databricks_host_creds": "",
    r"DataFrame\.(filter|selectExpr)|(DataFrameWriterV2|StreamingQuery)\.\w+": "self",
    r"(Delta\w+|MergeIntoWriter)\.(?!forPath|isDeltaTable)\w+": "self",
    r"\w+Writer\.(bucketBy|clusterBy|foreach)": "self",
    r"(builtin|utils)\.\w+|SparkSession\.active|JavaWrapper\._new_java_obj": "",
}


def owner_of(patch):
    library = pytest.importorskip(patch.module.partition(".")[0])
    if patch.since and Version(library.__version__) < Version(patch.since):
        pytest.skip(f"It is new in {patch.since}.")
    return pkgutil.resolve_name(patch.owner if ":" in patch.owner else f"{patch.owner}:")


def parameters(function):
    return " ".join(inspect.signature(getattr(function, "__func__", function)).parameters)


def remove(monkeypatch, owner, name):
    for holder in getattr(owner, "__mro__", [owner]):
        if name in vars(holder) and holder is not object:
            monkeypatch.delattr(holder, name)


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_has_the_parameters_that_its_wrapper_reads(target):
    patch, name = TARGETS[target]
    expected = next(start for key, start in PARAMETERS.items() if re.fullmatch(key, target))
    assert re.match(f"{expected}( |$)" if expected else "", parameters(vars(owner_of(patch))[name]))


# Every exception inherits a `__str__`, so none can lack it.
@pytest.mark.parametrize("target", [one for one in TARGETS if not one.endswith(".__str__")])
def test_a_removed_target_is_an_error(target, monkeypatch):
    patch, name = TARGETS[target]
    remove(monkeypatch, owner_of(patch), name)
    with pytest.raises(PatchError, match=rf"^(pyspark|delta|mlflow) \d\S+ has no \S+\.{name},"):
        patches.apply(patch._replace(names=[name]))


def test_every_patch_is_in_place_once_a_task_has_imported_its_module(sandbox):
    for library in ("pyspark", "delta", "mlflow"):
        pytest.importorskip(library)
    wanted = [(patch.owner, name) for patch, name in TARGETS.values() if not patch.since]
    cell = f"""
        import inspect, pkgutil
        def is_ours(owner, name):
            found = inspect.getattr_static(pkgutil.resolve_name(owner), name)
            return getattr(found, "__func__", found).__code__.co_filename.endswith("patches.py")
        dbutils.notebook.exit(str([pair for pair in {wanted!r} if not is_ours(*pair)]))
    """
    extensions = {
        "notebook_platform.runtime.integrations.spark": None,
        "notebook_platform.runtime.integrations.mlflow": {"folder": "unused", "tags": {}},
    }
    assert run_cells(sandbox, cell, extensions=extensions).succeeded().exit_value == "[]"


@pytest.mark.parametrize(
    ("owner", "attributes"),
    [
        ("readwriter:DataFrameReader", ["_spark"]),
        ("readwriter:DataFrameWriter", ["_spark", "_df"]),
        ("readwriter:DataFrameWriterV2", ["_spark", "_df"]),
        ("streaming.readwriter:DataStreamReader", ["_spark"]),
        ("streaming.readwriter:DataStreamWriter", ["_spark", "_df"]),
        ("catalog:Catalog", ["_sparkSession"]),
        ("classic.dataframe:DataFrame", ["_session"]),
        ("session:SparkSession", ["_sc", "_jsparkSession"]),
    ],
)
def test_pysparks_objects_have_the_private_attributes_that_wrappers_read(owner, attributes):
    pytest.importorskip("pyspark")
    assigned = pkgutil.resolve_name(f"pyspark.sql.{owner}").__init__.__code__.co_names
    assert set(attributes) <= set(assigned)


def test_deltas_table_is_patched_or_refused(monkeypatch):
    tables = pytest.importorskip("delta.tables")
    # The real method needs a JVM.
    echo = classmethod(lambda cls, sparkSession, tableOrViewName: tableOrViewName)
    monkeypatch.setattr(tables.DeltaTable, "forName", echo)
    patches.apply(*(patch for patch in hooks.delta_patches() if patch.names == ["forName"]))
    found = tables.DeltaTable.forName(sparkSession=None, tableOrViewName="sales.orders")
    assert found == "sales.orders"
    monkeypatch.delattr(tables, "DeltaTable")
    version = re.escape(metadata.version("delta-spark"))
    with pytest.raises(PatchError, match=rf"^delta {version} has no delta\.tables\.DeltaTable,"):
        patches.apply(*hooks.delta_patches())


KERNEL = "notebook_platform.runtime.kernel"
OVERRIDES = {
    "shell:TaskShell": {
        "reset": "self",
        "init_environment": "self$",
        "_tee": "self channel$",
        "system": "self cmd$",
        "getoutput": "self cmd split depth$",
        "run_cell_magic": "self magic_name line cell$",
        "showtraceback": "self",
    },
    "streams:TaskStream": {"_flush_buffers": "self$", "flush_timeout": None},
    "app:TaskKernel": {
        "shell_class": None,
        "execute_request": "self stream ident parent$",
        "do_shutdown": "self restart$",
        "finish_metadata": "self parent metadata reply_content$",
    },
    "app:TaskKernelApp": {
        "init_iopub": "self context$",
        "log_connection_info": "self$",
        "parse_command_line": "self argv$",
        "load_config_file": "self",
    },
}
FILE_METHODS = {"fileno", "close", "write", "flush", "detach"}


@pytest.mark.parametrize("path", OVERRIDES)
def test_every_override_in_the_kernel_has_a_contract(path):
    ours = pkgutil.resolve_name(f"{KERNEL}.{path}")
    overridden = {name for name in vars(ours) if hasattr(ours.__base__, name)}
    traitlets = {
        name
        for name in overridden
        if re.match(r"__|_trait|_descr|_instance|_all_|_static|_abc", name)
    }
    assert overridden - traitlets - FILE_METHODS <= OVERRIDES[path].keys()


@pytest.mark.parametrize(("path", "name"), [(p, name) for p in OVERRIDES for name in OVERRIDES[p]])
def test_an_overridden_member_has_its_parameters_and_may_not_vanish(path, name, monkeypatch):
    if name == "_tee" and Version(metadata.version("ipython")) < Version("9.1"):
        pytest.skip("It is new in IPython 9.1.")
    base = pkgutil.resolve_name(f"{KERNEL}.{path}").__base__
    if expected := OVERRIDES[path][name]:
        assert re.match(expected, parameters(getattr(base, name)))
    remove(monkeypatch, base, name)
    with pytest.raises(PatchError, match=rf"^(IPython|ipykernel) \d\S+ has no \S+\.{name},"):
        runpy.run_path(import_module(f"{KERNEL}.{path.partition(':')[0]}").__file__)


@pytest.mark.parametrize(
    ("owner", "name", "expected"),
    [
        ("magics.execution:ExecutionMagics", "_run_with_profiler", "self code opts namespace$"),
        ("interactiveshell:InteractiveShell", "safe_execfile", "self fname where"),
        ("interactiveshell:InteractiveShell", "safe_execfile_ipy", "self fname"),
        ("interactiveshell:InteractiveShell", "safe_run_module", "self mod_name where$"),
    ],
)
def test_ipythons_magics_call_the_methods_that_are_replaced(owner, name, expected):
    assert re.match(expected, parameters(pkgutil.resolve_name(f"IPython.core.{owner}.{name}")))
    assert f".{name}" in inspect.getsource(import_module("IPython.core.magics.execution"))


@pytest.mark.parametrize(
    ("removed", "cell"),
    [
        ("magics.execution.ExecutionMagics._run_with_profiler", "get_ipython().guard()"),
        ("interactiveshell.InteractiveShell.safe_execfile", "%run -i script.py"),
    ],
)
def test_a_method_that_the_magics_lose_is_an_error(sandbox, removed, cell):
    removal = f"import IPython.core.magics.execution\ndel IPython.core.{removed}"
    message = run_cells(sandbox, removal, cell).message
    assert re.search(rf"PatchError: IPython \d\S+ has no IPython\.core\.{removed},", message)


def test_ray_has_what_the_patches_and_the_relay_use():
    ray = pytest.importorskip("ray")
    init = set(inspect.signature(ray.init).parameters)
    assert {"address", "num_cpus", "num_gpus", "object_store_memory", "ignore_reinit_error"} <= init
    server = inspect.signature(ray._private.node.Node.start_api_server).parameters
    assert server["include_dashboard"].kind is inspect.Parameter.KEYWORD_ONLY
    assert ray.job_config.JobConfig()._py_driver_sys_path == []
    assert {"internal_kv_get", "internal_kv_del"} <= set(dir(ray._raylet.InnerGcsClient))
    # Nothing but the dashboard may ask a cloud's metadata service, and a file keeps it from that.
    sources = Path(ray.__file__).parent.rglob("*.py")
    callers = {one.name for one in sources if b"get_cluster_config_to_report(" in one.read_bytes()}
    assert callers == {"usage_lib.py", "usage_stats_head.py"}
    report = import_module("ray._common.usage.usage_lib").get_cluster_config_to_report
    head = import_module("ray.dashboard.modules.usage_stats.usage_stats_head").UsageStatsHead
    assert "~/ray_bootstrap_config.yaml" in inspect.getsource(head.run)
    before, _, after = inspect.getsource(report).partition("except FileNotFoundError")
    assert "metadata_requests" in after and "metadata_requests" not in before


PATCHED_PACKAGES = {
    *("dagster", "dagster-k8s", "dagster-postgres", "dagster-webserver", "dagstermill", "alembic"),
    *("ipython", "ipykernel", "jupyter-client", "nbclient", "papermill", "mlflow", "pyspark"),
    *("delta-spark", "ray"),
}


@pytest.mark.parametrize("package", sorted(PATCHED_PACKAGES))
def test_a_patched_package_has_an_upper_bound_that_admits_its_locked_version(package):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = [Requirement(line) for group in groups for line in group]
    (bounds,) = (one.specifier for one in declared if one.name == package)
    assert {bound.operator for bound in bounds} & {"<", "<="}
    lock = (REPOSITORY / "requirements.lock").read_text()
    assert re.search(rf"^{package}==(\S+)", lock, re.MULTILINE)[1] in bounds
