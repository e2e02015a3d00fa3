"""A patch is applied when its module is imported, and a missing target is an error."""

import sys
from importlib import import_module, invalidate_caches

import pytest

from notebook_platform.runtime.integrations import patches
from notebook_platform.runtime.integrations.patches import Patch, PatchError, apply_on_import
from notebook_platform_tests.execution.attempts import run_cells

TOOLS = """
class Tool:
    def method(self, n): return n
    @classmethod
    def made(cls, n): return n
    @staticmethod
    def plain(n): return n
def function(n): return n
"""


def doubled(original, *arguments):
    return 2 * original(*arguments)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Returns a function that installs the package `toy`, patches it and imports its tools."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(patches, "_finder", patches._Finder())
    monkeypatch.syspath_prepend(tmp_path)

    def load(*given, version="2.0"):
        (tmp_path / "toy").mkdir(exist_ok=True)
        (tmp_path / "toy/__init__.py").write_text(f"__version__ = {version!r}")
        (tmp_path / "toy/tools.py").write_text(TOOLS)
        invalidate_caches()
        apply_on_import("toy", lambda: given)
        return import_module("toy.tools")

    yield load
    for name in ("toy", "toy.tools"):
        sys.modules.pop(name, None)


def test_every_kind_of_function_is_wrapped(library):
    tools = library(
        Patch("toy.tools:Tool", ["method", "made", "plain"], doubled),
        Patch("toy.tools", ["function"], doubled),
        Patch("toy.tools:Tool", ["new"], lambda self: "added", adds=True),
    )
    tool = tools.Tool()
    assert [tool.method(1), tool.made(2), tool.plain(3), tools.function(4)] == [2, 4, 6, 8]
    assert tool.new() == "added"


def test_a_library_that_is_already_imported_is_patched_at_once(library):
    tools = library()
    apply_on_import("toy", lambda: [Patch("toy.tools", ["function"], doubled)])
    assert tools.function(1) == 2


def test_the_error_names_the_library_its_version_the_target_and_the_remedy(library):
    with pytest.raises(PatchError) as raised:
        library(Patch("toy.tools:Tool", ["gone"], doubled))
    assert str(raised.value) == (
        "toy 2.0 has no toy.tools.Tool.gone, which Notebook Platform patches. Use a version of toy "
        "that Notebook Platform's pyproject.toml allows, in the task's requirements too, or "
        "upgrade Notebook Platform."
    )
    assert not isinstance(raised.value, ImportError | AttributeError)


@pytest.mark.parametrize("owner", ["toy.tools", "toy.tools:Gone", "toy.gone", "toy.gone.tools"])
def test_a_missing_function_class_or_module_fails_every_import(library, owner):
    for _ in range(2):
        with pytest.raises(PatchError, match=r"has no toy\.\S*[gG]one"):
            library(Patch(owner, ["gone"], doubled))


@pytest.mark.parametrize("version", ["2.1", "2.9.1", "2.10.0.dev0", "3.0", "unknown"])
def test_a_newer_target_may_be_missing_only_before_its_version(library, version):
    patch = Patch("toy.tools", ["gone", "function"], doubled, since="2.10")
    if version in ("2.1", "2.9.1"):
        assert library(patch, version=version).function(1) == 2
    else:
        with pytest.raises(PatchError, match=f"toy {version} has no"):
            library(patch, version=version)


def test_a_notebooks_own_module_with_the_librarys_name_is_left_alone(library, tmp_path):
    (tmp_path / "toy.py").write_text("own = True")
    invalidate_caches()
    apply_on_import("toy", pytest.fail)
    assert import_module("toy").own


def test_a_notebook_cannot_take_an_unsupported_version_for_an_absent_library(sandbox):
    sandbox.write("old/pyspark/__init__.py", "")
    sandbox.write("old/pyspark-3.5.0.dist-info/METADATA", "Name: pyspark\nVersion: 3.5.0\n")
    sandbox.write("old/pyspark-3.5.0.dist-info/top_level.txt", "pyspark\n")
    cell = f"""
        import sys
        sys.path.insert(0, {str(sandbox.root / "old")!r})
        try:
            import pyspark
        except ImportError:
            pass
    """
    extensions = {"notebook_platform.runtime.integrations.spark": None}
    ran = run_cells(sandbox, cell, extensions=extensions)
    assert "PatchError: pyspark 3.5.0 has no pyspark.core.context," in ran.message
