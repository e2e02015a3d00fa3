"""Compares two texts line by line, and two notebooks cell by cell."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher, unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory

from notebook_platform.base.errors import NbpError
from notebook_platform.notebooks.formats.cells import Cell, Notebook, cell_number, nested
from notebook_platform.notebooks.formats.reader import is_script, read_plain
from notebook_platform.service.diff.models import CellDiff, Change, FileDiff

Redact = Callable[[str], str]

_CONTEXT_LINES = 2
_ALIKE = 0.5
"""The share of words that two cells have in common if one is an edit of the other."""
_MAX_PAIRS = 10_000


@dataclass(frozen=True)
class _Cell:
    text: str
    number: int = field(compare=False)


@dataclass(frozen=True)
class Code:
    """A file's content without its secrets."""

    text: str
    """All of a file that has no cells, or else the name of the notebook's kernel."""
    cells: Sequence[_Cell] | None = None


def read_code(label: str, content: bytes, redact: Redact) -> Code:
    # A file that is no notebook, or a damaged one, is compared as text.
    with TemporaryDirectory() as folder, suppress(NbpError):
        file = Path(folder, f"code{Path(label).suffix}")
        file.write_bytes(content)
        if not is_script(file):
            notebook = read_plain(file, label)
            kernel = nested(notebook, "metadata", "kernelspec", "name") or "python3"
            return Code(f"kernel: {kernel}", _cells(notebook, redact))
    return Code(redact(content.decode(errors="replace")))


def read_executed(file: str | None, redact: Redact) -> Code | None:
    """Returns the author's cells of an executed notebook, or `None` if that is gone."""
    try:
        notebook = json.loads(Path(file or "").read_bytes())
    except (OSError, ValueError):
        return None
    return Code("", _cells(notebook, redact))


def _cells(notebook: Notebook, redact: Redact) -> list[_Cell]:
    numbered = [(cell_number(cell), cell) for cell in notebook["cells"]]
    if not any(number for number, _ in numbered):
        # The notebook of a SQL task has its statements alone.
        numbered = list(enumerate(notebook["cells"], 1))
    return [_Cell(redact(_text_of(cell)), number) for number, cell in numbered if number]


def _text_of(cell: Cell) -> str:
    # A tag or the cell's type decides whether it runs, and which values it is given.
    marks = [cell["cell_type"]] * (cell["cell_type"] != "code") + cell["metadata"].get("tags", [])
    return f"[{', '.join(marks)}]\n" * bool(marks) + "".join(cell["source"])


def file_diff(file: Change[str], before: Code, after: Code) -> FileDiff | None:
    """Returns what differs between two forms of a file, if anything does."""
    if before.cells is not None and after.cells is not None:
        cells, text = (
            list(_cell_diffs(before.cells, after.cells)),
            lines_diff(before.text, after.text),
        )
    else:
        cells, text = [], lines_diff(_whole(before), _whole(after))
    is_same = not (cells or text) and file.before == file.after
    return None if is_same else FileDiff(file=file, cells=cells, diff=text or None)


def _whole(code: Code) -> str:
    return code.text if code.cells is None else "\n\n".join(cell.text for cell in code.cells)


def lines_diff(before: str, after: str) -> str:
    """Returns a unified diff without its two lines of file names."""
    texts = (text.replace("\r\n", "\n").removesuffix("\n") for text in (before, after))
    old, new = (text.split("\n") if text else [] for text in texts)
    return "\n".join(list(unified_diff(old, new, n=_CONTEXT_LINES, lineterm=""))[2:])


def _cell_diffs(before: Sequence[_Cell], after: Sequence[_Cell]) -> Iterator[CellDiff]:
    for kind, start, end, new_start, new_end in SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        for old, new in (
            () if kind == "equal" else _paired(before[start:end], after[new_start:new_end])
        ):
            diff = lines_diff(old.text if old else "", new.text if new else "")
            if diff:
                yield CellDiff(
                    change="changed" if old and new else "added" if new else "removed",
                    before=old.number if old else None,
                    after=new.number if new else None,
                    diff=diff,
                )


def _paired(
    before: Sequence[_Cell], after: Sequence[_Cell]
) -> Iterator[tuple[_Cell | None, _Cell | None]]:
    """Pairs each edited cell with its earlier form, among cells that were added and removed."""
    if 1 < len(before) * len(after) <= _MAX_PAIRS:
        words = {cell: re.findall(r"\w+", cell.text) for cell in (*before, *after)}
        share, first, second = max(
            (SequenceMatcher(None, words[old], words[new]).quick_ratio(), -first, -second)
            for first, old in enumerate(before)
            for second, new in enumerate(after)
        )
        if share >= _ALIKE:
            first, second = -first, -second
            yield from _paired(before[:first], after[:second])
            yield before[first], after[second]
            yield from _paired(before[first + 1 :], after[second + 1 :])
            return
    if len(before) == len(after):
        yield from zip(before, after, strict=True)
    else:
        yield from ((old, None) for old in before)
        yield from ((None, new) for new in after)
