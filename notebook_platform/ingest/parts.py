"""Writes a stream of rows as Parquet files, and says how far it has come."""

import secrets
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.base.text import counted

_PART_BYTES = 2**28
_GROUP_BYTES = 2**22
_REPORT_SECONDS = 2


class Meter:
    """Prints the rows and their rate, less often the longer it runs."""

    def __init__(self) -> None:
        self.rows = 0
        self._began = time.monotonic()
        self._due = self._began + _REPORT_SECONDS

    def add(self, rows: int) -> None:
        self.rows += rows
        if (now := time.monotonic()) >= self._due:
            self._due = now + min(max(_REPORT_SECONDS, (now - self._began) / 10), 60)
            self.report()

    def report(self) -> None:
        seconds = time.monotonic() - self._began
        rate = f"{self.rows / seconds:,.0f} rows/s"
        print(f"Read {counted(self.rows, 'row')} in {seconds:.1f} s, {rate}.")


def write_parts(batches: Iterable[pa.RecordBatch], folder: Path, prefix: str = "") -> list[Path]:
    """Writes the batches in order. A new file starts where the columns' types change."""
    # A loop's iterations are published together, and no two of their files may share a name.
    stem, paths, size = prefix + secrets.token_hex(6), list[Path](), 0
    folder.mkdir(parents=True, exist_ok=True)
    writer: pq.ParquetWriter | None = None
    writing: Future[None] | None = None
    with ExitStack() as writers, ThreadPoolExecutor(1) as pool:
        for group in _groups(batches):
            # One group is written while the next is read.
            if writing:
                writing.result()
            if writer is None or writer.schema != group.schema or size > _PART_BYTES:
                writers.close()
                paths.append(folder / f"{stem}-{len(paths):05}.parquet")
                # A dictionary of numbers costs more time than it saves space.
                texts = [one.name for one in group.schema if pa.types.is_string(one.type)]
                opened = pq.ParquetWriter(paths[-1], group.schema, use_dictionary=texts)
                writer, size = writers.enter_context(opened), 0
            writing, size = pool.submit(writer.write_table, group), size + group.nbytes
        if writing:
            writing.result()
    return paths


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.Table]:
    """Joins small batches, each of which would be a row group."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        if waiting and waiting[0].schema != batch.schema:
            yield pa.Table.from_batches(waiting)
            waiting = []
        waiting.append(batch)
        if sum(one.nbytes for one in waiting) >= _GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def drop_rows(path: Path, positions: Iterable[int]) -> None:
    """Writes a file again without the rows at some positions."""
    import numpy as np

    with pq.ParquetFile(path, pre_buffer=False) as file:
        keep = np.ones(file.metadata.num_rows, bool)
        keep[np.asarray(positions)] = False
        draft, start = path.with_suffix(".draft"), 0
        with pq.ParquetWriter(draft, file.schema_arrow) as writer:
            for number in range(file.num_row_groups):
                mask = keep[start : (start := start + file.metadata.row_group(number).num_rows)]
                if mask.any():
                    writer.write_table(file.read_row_group(number).filter(mask))
    draft.replace(path)


def rows_in(paths: Iterable[Path]) -> int:
    return sum(pq.read_metadata(path).num_rows for path in paths)
