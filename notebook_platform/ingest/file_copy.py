"""Copies the rows of a folder's or a bucket's files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.ingest import file_choice
from notebook_platform.ingest.errors import ingest_error
from notebook_platform.ingest.file_choice import Listed
from notebook_platform.ingest.job import Copied, Job
from notebook_platform.outputs.manifest import Checkpoint, TakenFile

_STREAM = "files"


@dataclass(frozen=True)
class NewFile:
    listed: Listed
    content: Path
    taken: TakenFile


def copy_files(job: Job) -> Copied:
    with _reading(", ".join(path.folder for path in job.paths)):
        listed = file_choice.listing(job)
    taken = {label: file for one in job.checkpoints for label, file in one.files.items()}
    ledger, new = file_choice.Ledger(job, taken, listed), []
    for number, one in enumerate(listed):
        content = cache(partial(_local, job, one, job.scratch / str(number)))
        read = cache(partial(_fingerprint, one, content))
        if not one.file.size:
            # It is not noted as taken, since its writer may have only just opened it.
            print(f"{one.label} is empty.")
        elif ledger.is_new(one, read):
            new.append(NewFile(one, content(), read()))
    rows = 0
    if new:
        from notebook_platform.ingest.file_parts import write_files

        rows = write_files(job, {one.listed: one.content for one in new})
    if job.state is None and not any(job.location.iterdir()) and not job.output.allow_empty:
        raise TaskError(
            ErrorCode.OUTPUT_NOT_WRITTEN,
            f"No file with any columns matches {', '.join(job.settings.files)}. Correct files:, "
            "or set allow_empty: true on the output.",
        )
    for file in new:
        _refuse_if_growing(file)
    # A whole copy notes its files too, in case its output is later appended to.
    files = ledger.renewed | {one.listed.label: one.taken for one in new}
    checkpoint = Checkpoint(stream=_STREAM, files=files) if files else None
    return Copied({"rows": rows, "files": len(new)}, checkpoint)


def _local(job: Job, listed: Listed, folder: Path) -> Path:
    address = listed.file.path
    if "://" not in address:
        return Path(address)
    from notebook_platform.outputs.buckets import open_bucket

    folder.mkdir(parents=True)
    copy = folder / address.rpartition("/")[2]
    with _reading(listed.label):
        # The name may hold what a URL's reader would take for a query or a pattern.
        scheme, _, path = address.partition("://")
        root = open_bucket(job.environment, f"{scheme}://{path.partition('/')[0]}")
        inner = f"{root.path.rstrip('/')}/{path.partition('/')[2]}"
        with root.fs.open(inner) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, 2**23)
    return copy


def _fingerprint(listed: Listed, content: Callable[[], Path]) -> TakenFile:
    with _reading(listed.label):
        return file_choice.fingerprint(listed.file, content())


def _refuse_if_growing(new: NewFile) -> None:
    with _reading(new.listed.label):
        status = new.content.stat()
    is_local = "://" not in new.listed.file.path
    if status.st_size != new.taken.size or (is_local and status.st_mtime_ns != new.taken.modified):
        raise ingest_error(
            f"{new.listed.label} changed while it was read. Run the task again once it is whole, "
            "or have its writer use a name that ends in .tmp until then."
        )


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except TaskError:
        raise
    except NbpError as error:
        raise ingest_error(str(error)) from None
    # The clients of the three clouds share no base class.
    except Exception as error:
        raise ingest_error(
            f"Cannot read {label}: {type(error).__name__}: {error}. Check that it is there, and "
            "that you may read it."
        ) from None
