"""Packs the older windows of a full listing, so that a publisher reads only those near its own."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cache

from pydantic import TypeAdapter

from notebook_platform.outputs.manifest import Page, Totals, Write
from notebook_platform.registry.windows import Span

_PAGE_SIZE = 100
# The same date is one window in every time zone.
_ZONES = timedelta(days=2)


@cache
def _adapter() -> TypeAdapter[list[Write]]:
    return TypeAdapter(list[Write])


def paged(writes: Sequence[Write]) -> tuple[tuple[Page, ...], tuple[Write, ...]]:
    """Returns the full pages that some writes make, and the other writes, the newest among them."""
    older = [(write.window, write) for write in writes[:-1] if write.window]
    older.sort(key=lambda pair: pair[0].start)
    del older[len(older) - len(older) % _PAGE_SIZE :]
    pages = (_page(older[n : n + _PAGE_SIZE]) for n in range(0, len(older), _PAGE_SIZE))
    taken = {write.id for _, write in older}
    return tuple(pages), tuple(write for write in writes if write.id not in taken)


def _page(members: Sequence[tuple[Span, Write]]) -> Page:
    writes = [write for _, write in members]
    samples = {
        (w.schema_digest, w.empty, w.large, w.table_format, bool(w.files), w.reads_itself): w
        for w in writes
    }.values()
    shown = {write.id for write in samples}
    others = [write for write in writes if write.id not in shown]
    return Page(
        start=members[0][0].start,
        end=max(window.end for window, _ in members),
        samples=tuple(samples),
        totals=totals_of(others),
        packed=b64encode(
            zlib.compress(_adapter().dump_json(others, exclude_defaults=True))
        ).decode(),
    )


def unpacked(pages: Iterable[Page]) -> list[Write]:
    """Returns the writes of some pages, other than their samples."""
    texts = (zlib.decompress(b64decode(page.packed)) for page in pages)
    return [write for text in texts for write in _adapter().validate_json(text)]


def is_near(page: Page, windows: Iterable[Span]) -> bool:
    return any(page.start - _ZONES < one.end and one.start < page.end + _ZONES for one in windows)


def totals_of(writes: Sequence[Write], pages: Sequence[Page] = ()) -> Totals:
    """Returns the totals of some writes, and of those that some pages have packed."""
    packed = [page.totals for page in pages]
    rows = [write.rows for write in writes if write.files] + [one.rows for one in packed]
    return Totals(
        file_count=sum(len(one.files) for one in writes) + sum(one.file_count for one in packed),
        size=sum(sum(one.files.values()) for one in writes) + sum(one.size for one in packed),
        rows=None if None in rows else sum(filter(None, rows)),
    )
