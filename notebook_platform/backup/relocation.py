"""Makes the absolute paths that Spark and MLflow have stored lead into the restored project."""

import json
import os
import re
import sqlite3
import stat
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from notebook_platform.base.atomic import draft_of, write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.registry.editor import Editor

_MLFLOW_COLUMNS = ("artifact_location", "artifact_uri", "source", "storage_location")
# A path starts a text, or follows `file:` or a quote, and ends at a slash, a quote or the end.
_PATH = r"""(?P<start>^|(?<=['"`])|(?<![\w+])(?:file:|sqlite:///)(?://)?)(?P<path>{})(?=$|[/'"`])"""


class Moves:
    """Replaces the paths of some folders in a text."""

    def __init__(self, places: Mapping[str, str], root: Path) -> None:
        self._plain = {old: str(root / place) for old, place in places.items()}
        self._escaped = {_escaped(old): _escaped(new) for old, new in self._plain.items()}
        self._quoted = {quote(old): quote(new) for old, new in self._plain.items()}
        # One folder may be inside another, so the longest that fits is the one that was meant.
        olds = sorted({*self._plain, *self._escaped, *self._quoted}, key=len, reverse=True)
        self._pattern = re.compile(_PATH.format("|".join(map(re.escape, olds)) or "(?!)"))

    def text(self, text: str, *, is_uri: bool = False) -> str:
        """`is_uri` says that a space in the text would have been written as %20."""
        plain = {} if is_uri else self._plain
        news = self._plain | self._quoted | self._escaped | plain
        return self._pattern.sub(lambda found: found["start"] + news[found["path"]], text)

    def data(self, data: Any, key: str = "") -> Any:
        if isinstance(data, dict):
            return {name: self.data(value, name) for name, value in data.items()}
        if isinstance(data, list):
            return [self.data(item, key) for item in data]
        return self.text(data, is_uri=key == "location") if isinstance(data, str) else data


def _escaped(path: str) -> str:
    """Returns a path as Java writes it in a URI, which leaves more alone than Python does."""
    return "".join(quote(one, safe="/:@&=+$,;!*'()") if one.isascii() else one for one in path)


def relocate(folder: Path, moves: Moves) -> None:
    """Changes the files of a project that has been unpacked into a folder."""
    state = folder / ".nbp"
    for environment in (state, *state.glob("environments/*")):
        for file in environment.glob("spark/*/*/*.json"):
            if file.parent.name in ("definitions", "undo") and file.parts[-3] != "warehouse":
                _relocate_record(file, moves, folder)
        if (store := environment / "mlflow" / "mlflow.db").is_file():
            _relocate_mlflow(store, moves)
    for file in state.glob("runs/*/tasks/*/*/writes-*/*.json"):
        _relocate_record(file, moves, folder)
    for file in _stream_logs(folder):
        _relocate_stream_log(file, moves)


def _relocate_record(file: Path, moves: Moves, folder: Path) -> None:
    try:
        record = load_record(file.read_bytes(), file, NbpError)
    except NbpError:
        # The task that needs the record names it, as it would have in the original.
        return
    moved = moves.data(record)
    # A rollback must not reach for a folder outside, where this relative path now leads elsewhere.
    if (data := moved.get("data")) and not (file.parent / data).resolve().is_relative_to(folder):
        moved["data"] = None
    if moved != record:
        write_file(file, dump_record(moved, indent=1), mode=stat.S_IMODE(file.stat().st_mode))


def _relocate_mlflow(store: Path, moves: Moves) -> None:
    with closing(sqlite3.connect(store)) as database, database:
        database.create_function(
            "moved", 1, lambda old: moves.text(old, is_uri=old.startswith("file:"))
        )
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        )
        for table, column in [pair for pair in columns if pair[1] in _MLFLOW_COLUMNS]:
            change = f'UPDATE "{table}" SET {column} = moved({column})'
            database.execute(f"{change} WHERE typeof({column}) = 'text'")


def _stream_logs(folder: Path) -> Iterator[Path]:
    """Yields the lists of the files that streams have read and written."""
    for parent, folders, names in os.walk(folder):
        path = Path(parent)
        if "versions" in folders and "data" in folders and "latest" in folders:
            # An output's files must keep their sizes.
            folders.clear()
        is_source = path.parent.name == "sources" and (path.parents[1] / "offsets").is_dir()
        if is_source or path.name == "_spark_metadata":
            yield from (path / name for name in names if re.fullmatch(r"\d+(\.compact)?", name))


def _relocate_stream_log(file: Path, moves: Moves) -> None:
    with draft_of(file) as draft, file.open("rb") as old, draft.open("wb") as new:
        for line in old:
            text = moves.text(line.decode(errors="surrogateescape"), is_uri=True)
            new.write(text.encode(errors="surrogateescape"))
    # Hadoop would find the file's checksum wrong, and does without one.
    file.with_name(f".{file.name}.crc").unlink(missing_ok=True)


def move_storages(file: Path, text: str, storages: Mapping[str, str]) -> None:
    """Writes a platform.yaml whose environments keep their outputs in the project."""
    try:
        editor = Editor(text, file.name)
        for name, place in storages.items():
            editor.set(("environments", name, "storage"), place)
        text = editor.text
    except NbpError:
        # An alias cannot be edited in place, so such a file loses its comments.
        settings = json.loads(json.dumps(yaml.safe_load(text), default=str))
        for name, place in storages.items():
            settings["environments"][name]["storage"] = place
        text = yaml.safe_dump(settings, sort_keys=False)
    write_file(file, text, mode=stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o600)
