"""Gives any reader one version of an output as one plain folder."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from notebook_platform.outputs.catalog import Catalog, data_folder
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.shared_schema import plan_schema_file, write_schema_file
from notebook_platform.outputs.storage import cached_folder, link, sizes_in


def lay_out(writes: Sequence[Write]) -> list[dict[str, str]]:
    """Returns, for each write, the path that each of its files has in the shared folder.

    Where writes use the same path, none keeps it: a reader that opens `data.csv` by name must
    fail rather than silently get a part of the data.
    """
    uses = Counter(name.casefold() for write in writes for name in write.files)
    uses.update({str(parent) for name in uses for parent in PurePosixPath(name).parents})
    taken = set(uses)
    layouts = []
    for position, write in enumerate(writes, 1):
        label = write.window.key.replace(":", "") if write.window else f"{position:06}"
        own = Counter(name.casefold() for name in write.files)
        layout = {}
        for name in write.files:
            placed = name
            if uses[name.casefold()] > own[name.casefold()]:
                while placed.casefold() in taken:
                    placed = _labelled(placed, label)
                taken.add(placed.casefold())
            layout[name] = placed
        layouts.append(layout)
    return layouts


def _labelled(name: str, label: str) -> str:
    folder, slash, file = name.rpartition("/")
    stem, dot, extensions = file[1:].partition(".")
    return f"{folder}{slash}{file[0]}{stem}-{label}{dot}{extensions}"


def view_of(
    catalog: Catalog, name: str, writes: Sequence[Write], layouts: Sequence[dict[str, str]]
) -> Path:
    """Returns a cached folder of links to the writes' files, which all their readers share."""
    identity = "\n".join((catalog.storage.root, *(write.id for write in writes)))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    view = catalog.environment.project.cache / "inputs" / f"{name.lower()}-{digest}"
    expected = {
        layout[file]: size
        for write, layout in zip(writes, layouts, strict=True)
        for file, size in write.files.items()
    }
    schema_file = plan_schema_file(writes, layouts)

    def is_intact() -> bool:
        # An earlier reader may have added or deleted a file.
        found = sizes_in(view)
        if found and schema_file:
            expected[schema_file[0]] = found.get(schema_file[0], -1)
        return found == expected

    def fill(draft: Path) -> None:
        for write, layout in zip(writes, layouts, strict=True):
            _link(catalog, name, write, layout, draft)
        if schema_file:
            write_schema_file(draft, *schema_file)

    with catalog.storage.named_errors(f'read the output "{name}"'):
        return cached_folder(view, fill, is_intact)


def _link(catalog: Catalog, name: str, write: Write, layout: dict[str, str], view: Path) -> None:
    folder = data_folder(name, write.id)
    stored = catalog.storage.local(folder, write.files)
    for file, size in write.files.items():
        source, target = stored / file, view / layout[file]
        if not source.is_file() or source.stat().st_size != size:
            raise output_error(
                f'The file {source} of the output "{name}" was changed or deleted after it was '
                "published. Run its task again, or use `nbp outputs rollback`."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        link(source, target)
