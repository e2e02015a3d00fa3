"""What import-linter's contracts cannot say."""

import sys
from graphlib import TopologicalSorter

import grimp

GRAPH = grimp.build_graph("notebook_platform", include_external_packages=True, cache_dir=None)
IMPORTS = {name: GRAPH.find_modules_directly_imported_by(name) for name in GRAPH.modules}


def test_no_modules_import_each_other_in_a_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_base_imports_only_the_standard_library():
    modules = GRAPH.find_descendants("notebook_platform.base")
    imported = {name for module in modules for name in IMPORTS[module]}
    assert imported and imported <= modules | sys.stdlib_module_names
