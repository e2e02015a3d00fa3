"""Tells whether Spark is installed, without importing it."""

import sys
from contextlib import suppress

NOT_INSTALLED = (
    'Spark is not installed. Run `pip install ".[spark]"` in your clone of Notebook '
    "Platform, or add pyspark to this task's requirements. It also needs Java 17 or later."
)
GLOBAL_NAMES = ("spark", "sc", "sqlContext")


def has_spark() -> bool:
    if "pyspark" in sys.modules:
        return hasattr(sys.modules["pyspark"], "__path__")
    for finder in sys.meta_path:
        with suppress(ImportError, AttributeError):
            if spec := finder.find_spec("pyspark", None):
                # A project may have a file or a bare folder of that name.
                return bool(spec.origin and spec.submodule_search_locations)
    return False


def hints_for(error: BaseException) -> list[str]:
    """Returns what to add to the error of code that uses `spark` where there is none."""
    is_about_spark = isinstance(error, NameError) and error.name in GLOBAL_NAMES
    return [NOT_INSTALLED] if is_about_spark and not has_spark() else []
