"""Looks at a stream's files, each of them once, and keeps what it found in the schema location."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql.functions import expr
from pyspark.sql.types import StringType, StructType

from notebook_platform.base.records import dump_record, load_record
from notebook_platform.runtime.integrations.spark import paths
from notebook_platform.runtime.integrations.spark.auto_loader import expressions
from notebook_platform.runtime.integrations.spark.auto_loader.expressions import FILE_ID, TEXTS
from notebook_platform.runtime.integrations.spark.auto_loader.options import Options
from notebook_platform.runtime.integrations.spark.auto_loader.schemas import struct_of
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.scratch_rules import require_inside

_FINDS_FILES = {"recursivefilelookup", "pathglobfilter", "maxfileage", "maxfilespertrigger"}
_FINDS_FILES |= {"ignorecorruptfiles", "ignoremissingfiles", "modifiedafter", "modifiedbefore"}


@dataclass
class Layout:
    """The columns of some files. For CSV, they are the header of each."""

    schema: StructType
    files: list[int]


@dataclass
class Findings:
    schema: StructType | None = None
    """The inferred columns, before hints and without those of the folders."""
    folders: StructType | None = None
    layouts: list[Layout] = field(default_factory=list)


class Source:
    def __init__(self, spark: Any, path: str, options: Options) -> None:
        self.spark, self.path, self.options = spark, path, options

    @property
    def text_options(self) -> dict[str, str]:
        """The options that read the files as lines, or whole where a record may span lines."""
        reader = self.options.reader
        kept = {
            key: reader[key] for key in reader if key in {*_FINDS_FILES, "linesep"} or "." in key
        }
        is_whole = self.options.format == "json" and reader.get("multiline", "").lower() == "true"
        return kept | {"wholetext": str(is_whole)}

    def files(self) -> dict[int, str]:
        """Returns each file's path by its id."""
        reader = self.spark.read.format("binaryFile").options(**self.text_options)
        try:
            listed = reader.load(self.path).where("length > 0").selectExpr(FILE_ID, "path")
        except AnalysisException as error:
            if error.getCondition() != "PATH_NOT_FOUND":
                raise
            return {}
        return dict(sorted(listed.collect(), key=lambda row: row[1]))

    def layouts(self, known: Sequence[Layout], files: dict[int, str]) -> list[Layout]:
        """Returns the layouts of the files, and reads only those that are not known."""
        by_schema: dict[str, list[int]] = defaultdict(list)
        seen = {file for layout in known for file in layout.files}
        new = {file: path for file, path in files.items() if file not in seen}
        for layout in (*known, *(self._inspect(new) if new else ())):
            by_schema[layout.schema.json()] += [file for file in layout.files if file in files]
        return [Layout(_struct(text), ids) for text, ids in by_schema.items() if ids]

    def _inspect(self, files: dict[int, str]) -> Iterator[Layout]:
        options = self.options
        if options.format == "json":
            yield Layout(self._json_schema(files), list(files))
        elif options.format == "csv":
            for group in self._by_first_line(files):
                sample = group if options.infers_types else dict([next(iter(group.items()))])
                frame = self._read(sample, "csv", options.reader, inferSchema=options.infers_types)
                yield Layout(frame.schema, list(group))
        else:
            frame = self._read(files, options.format, options.reader, mergeSchema=True)
            yield Layout(frame.schema, list(files))

    def _json_schema(self, files: dict[int, str]) -> StructType:
        reader = self.options.reader | {"mode": "permissive"}
        parsing = expressions.record_options(reader)
        records = self._read(files, "text", self.text_options).selectExpr(
            f"{expressions.json_records(parsing)} AS record"
        )
        keys = records.selectExpr(f"explode(map_keys(from_json(record, {TEXTS}, {parsing})))")
        # Of names that differ only in case, the commonest is the column, and the rest are rescued.
        counted = sorted(keys.groupBy("col").count().collect(), key=lambda row: (row[1], row[0]))
        names = sorted({name.lower(): name for name, _ in counted}.values())
        typed = self._read(files, "json", reader).schema if self.options.infers_types else ()
        types = {one.name: one.dataType for one in typed}
        return struct_of((name, types.get(name, StringType())) for name in names)

    def _by_first_line(self, files: dict[int, str]) -> list[dict[int, str]]:
        lines = self._read(files, "text", self.text_options)
        comment = self.options.reader.get("comment")
        if comment:
            lines = lines.where(f"NOT startswith(value, {expressions.text(comment)})")
        placed = lines.where("_metadata.file_block_start = 0 AND trim(value) != ''").selectExpr(
            f"{FILE_ID} AS file", "value", "monotonically_increasing_id() AS place"
        )
        first = dict(placed.groupBy("file").agg(expr("md5(min_by(value, place))")).collect())
        groups: dict[str | None, dict[int, str]] = defaultdict(dict)
        for file, path in files.items():
            groups[first.get(file)][file] = path
        return list(groups.values())

    def _read(self, files: dict[int, str], kind: str, options: dict[str, str], **more: Any) -> Any:
        exact = [re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path) for path in files.values()]
        return self.spark.read.format(kind).options(**options, **more).load(exact)


class SchemaLocation:
    """Keeps the findings as numbered files, since not every file system can replace one at once."""

    def __init__(self, spark: Any, folder: str) -> None:
        self._path = spark._jvm.org.apache.hadoop.fs.Path
        self._folder = self._path(paths.for_spark(folder), "_schemas")
        configuration = spark._jsparkSession.sessionState().newHadoopConf()
        self._files = self._folder.getFileSystem(configuration)
        found = self._files.globStatus(self._path(self._folder, "[0-9]*.json")) or ()
        self._numbers = sorted(int(one.getPath().getName().partition(".")[0]) for one in found)
        self._text = ""

    def read(self) -> Findings:
        if not self._numbers:
            return Findings()
        file = self._file(self._numbers[-1])
        stream = self._files.open(file)
        try:
            self._text = bytes(stream.readAllBytes()).decode()
        finally:
            stream.close()
        record = load_record(self._text, file.toString(), SparkError)
        layouts = [Layout(_struct(schema), files) for schema, files in record["layouts"]]
        schema, folders = (record[key] and _struct(record[key]) for key in ("schema", "folders"))
        return Findings(schema, folders, layouts)

    def write(self, findings: Findings) -> None:
        text = dump_record(
            {
                "schema": None if findings.schema is None else findings.schema.json(),
                "folders": None if findings.folders is None else findings.folders.json(),
                "layouts": [(layout.schema.json(), layout.files) for layout in findings.layouts],
            }
        )
        if text == self._text:
            return
        require_inside(driver.settings, self._folder.toString())
        draft = self._path(self._folder, f".{uuid.uuid4().hex}")
        stream = self._files.create(draft)
        try:
            stream.write(text.encode())
        finally:
            stream.close()
        if not self._files.rename(draft, self._file(max(self._numbers, default=-1) + 1)):
            raise SparkError(
                f"Another stream has written to {self._folder.toString()}. "
                "Give each stream a cloudFiles.schemaLocation of its own."
            )
        for number in self._numbers[:-1]:
            self._files.delete(self._file(number), False)

    def _file(self, number: int) -> Any:
        return self._path(self._folder, f"{number}.json")


def _struct(text: str) -> StructType:
    return StructType.fromJson(json.loads(text))
