"""Gives any reader one version of an output as one plain folder."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from posixpath import dirname, join

from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.partitions import flat_name, kept_partitions, partition_values
from notebook_platform.outputs.row_files import row_files
from notebook_platform.outputs.storage import link, sizes_in
from notebook_platform.outputs.stored_files import StoredFiles
from notebook_platform.outputs.tabular import has_log

_FIRST_FILE = "!columns.parquet"


@dataclass(frozen=True)
class View:
    """A cached folder of links, which all readers of the same writes share."""

    folder: Path
    data: Sequence[str] = ()
    """The paths in it of the Parquet files that hold rows."""
    partitions: Mapping[str, str] = field(default_factory=dict)
    """The type of each column that its folders' names hold."""


def as_written(files: StoredFiles, state: OutputState, stored: Sequence[Path]) -> View:
    """Returns a view of the writes' own files, given the folder of each."""
    sources = [
        {name: folder / name for name in write.files}
        for write, folder in zip(state.writes, stored, strict=True)
    ]
    layouts = lay_out(sources, state.writes)
    return View(linked(files, state.version.name, _placed(sources, layouts)))


def fitted(
    files: StoredFiles, state: OutputState, stored: Sequence[Path], *, keeps_bundles: bool
) -> View:
    """Returns a view whose Parquet files all have the schema of record."""
    version, writes = state.version, state.writes
    tables = [row_files(files, version, *pair) for pair in zip(writes, stored, strict=True)]
    names = [name for table in tables for name in table]
    partitions = kept_partitions(names, version.columns)
    # A file must have a column of its own.
    partitions = partitions if len(partitions) < len(version.columns) else {}
    is_flat = not partitions and any(map(partition_values, names))
    # A log describes only its own write, so with several writes the files are plain Parquet.
    is_alone = sum(bool(write.files) for write in writes) == 1
    own = [keeps_bundles and w.is_bundle and (is_alone or not has_log(w.files)) for w in writes]
    fitting = None
    has_structs = any("STRUCT(" in kind for kind in version.columns.values())
    if (
        is_flat
        or partitions
        or has_structs
        or version.key
        or not (names and all(_fits(w, state) for w in writes))
    ):
        from notebook_platform.outputs.fitting import Fitting

        fitting = Fitting(files, state, partitions)
        wanted = [(w, {} if o else t) for w, o, t in zip(writes, own, tables, strict=True)]
        tables = [a | b for a, b in zip(tables, fitting.fitted(wanted), strict=True)]
    sources = []
    for position, (write, folder, table) in enumerate(zip(writes, stored, tables, strict=True)):
        has_others = write.table_format in ("parquet", None) and (
            own[position] or not write.is_bundle
        )
        others = {name: folder / name for name in write.files if has_others and name not in table}
        if is_flat and not own[position]:
            tables[position] = _flattened(table, others)
        sources.append(tables[position] | others)
    layouts = lay_out(sources, writes)
    placed = _placed(sources, layouts)
    data = sorted(layout[n] for table, layout in zip(tables, layouts, strict=True) for n in table)
    if fitting and (first := fitting.first_file(placed[data[0]] if data else None)):
        data.insert(0, join(dirname(data[0]) if data else "", _FIRST_FILE))
        while data[0] in placed:
            data[0] = data[0].replace("!", "!!", 1)
        placed[data[0]] = first
    return View(linked(files, version.name, placed), data, partitions)


def _fits(write: Write, state: OutputState) -> bool:
    """Returns whether a write's files are known to read right as they are."""
    is_same = write.is_exact and write.schema_digest == state.version.schema_digest
    return not write.schema_digest or (is_same and not write.sparse)


def _flattened(table: Mapping[str, Path], taken: Collection[str]) -> dict[str, Path]:
    flat: dict[str, Path] = {}
    for name, path in table.items():
        name = flat_name(name)
        while name in flat or name in taken:
            name = _labelled(name, str(len(flat)))
        flat[name] = path
    return flat


def _placed(
    sources: Sequence[Mapping[str, Path]], layouts: Sequence[Mapping[str, str]]
) -> dict[str, Path]:
    pairs = zip(sources, layouts, strict=True)
    return {layout[name]: path for paths, layout in pairs for name, path in paths.items()}


def lay_out(names: Sequence[Collection[str]], writes: Sequence[Write] = ()) -> list[dict[str, str]]:
    """Returns, for each write or other group of files, the path of each in a shared folder.

    Where writes use the same path, none keeps it: a reader that opens `data.csv` by name must
    fail rather than silently get a part of the data.
    """
    uses = Counter(name.casefold() for own in names for name in own)
    uses.update({str(one) for name in uses if "/" in name for one in PurePosixPath(name).parents})
    taken = set(uses)
    layouts = []
    for position, files in enumerate(names, 1):
        window = writes[position - 1].window if writes else None
        label = window.key.replace(":", "") if window else f"{position:06}"
        own = Counter(name.casefold() for name in files)
        layout = {}
        for name in files:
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


def linked(files: StoredFiles, name: str, sources: Mapping[str, Path]) -> Path:
    """Returns a cached folder with a link to each source, by its path there."""

    def fill(draft: Path) -> None:
        for folder in {dirname(path) for path in sources}:
            (draft / folder).mkdir(parents=True, exist_ok=True)
        for path, source in sources.items():
            link(source, draft / path)

    def is_intact(view: Path) -> bool:
        # An earlier reader may have added or deleted a file.
        return sizes_in(view) == {path: source.stat().st_size for path, source in sources.items()}

    return files.derived(
        name, [f"{path}\0{source}" for path, source in sources.items()], fill, is_intact
    )
