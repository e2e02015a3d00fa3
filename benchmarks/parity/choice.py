"""Chooses a repository's notebooks by a rule that runs none of them.

`python -m benchmarks.parity.choice WORK` prints the lists of sources.toml, made anew.
"""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Collection
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

from benchmarks.parity.sources import make_environment, sources, unpacked

EACH = 12
_UNFIT = re.compile(
    r"(https?|ftp)://|\b(fetch_\w+|load_dataset|socket|urllib|requests)\b"  # needs the network
    r"|\b(pip|conda|apt|apt-get) .*install"  # would change the environment
    r"|\binput\(|%debug|%pdb"  # needs a person
    r"|timeit"  # is slow
)


def chosen(tree: Path, packages: list[str]) -> list[str]:
    """Returns the first notebooks that fit, in the order of their paths' SHA-256."""
    paths = [str(file.relative_to(tree)) for file in tree.rglob("*.ipynb")]
    paths.sort(key=lambda path: hashlib.sha256(path.encode()).digest())
    return sorted(islice((path for path in paths if _fits(tree / path, packages)), EACH))


def _fits(file: Path, packages: list[str]) -> bool:
    try:
        notebook = json.loads(file.read_bytes())
        cells = ["".join(one["source"]) for one in notebook["cells"] if one["cell_type"] == "code"]
        trees = [ast.parse(TransformerManager().transform_cell(cell)) for cell in cells]
    except (KeyError, ValueError, SyntaxError):
        return False
    places = [*packages, str(file.parent)]
    return (
        any(tree.body for tree in trees)
        and not any(map(_UNFIT.search, cells))
        and all(PathFinder.find_spec(name, places) for name in _imports(trees))
    )


def _imports(trees: list[ast.Module]) -> Collection[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    packages = [str(one) for one in make_environment(work).glob("lib/*/site-packages")]
    for name, source in sources().items():
        print(f'["{name}"]\ncommit = "{source["commit"]}"')
        paths = chosen(unpacked(work, name, source["commit"]), packages)
        print(f"notebooks = {json.dumps(paths, indent=4, ensure_ascii=False)}\n")


if __name__ == "__main__":
    main()
