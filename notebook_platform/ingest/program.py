"""Runs an ingestion, as a script in the task's process."""

import os
import pickle
import sys
from base64 import b64decode

from notebook_platform.base.errors import TaskError
from notebook_platform.ingest.job import Copied, Job
from notebook_platform.outputs import checkpoints
from notebook_platform.runtime import session


class _WithoutFrames:
    """Hides pandas and polars, which Arrow and ADBC would take longer to load than a small copy."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name=name)


def _copy(job: Job) -> Copied:
    # Each kind imports a library that takes long to load, and that the other has no use for.
    if job.settings.files:
        from notebook_platform.ingest.file_copy import copy_files

        return copy_files(job)
    if job.url.startswith(("postgresql", "mysql", "mariadb", "sqlite")):
        sys.meta_path.insert(0, _WithoutFrames())
    from notebook_platform.ingest.table_copy import copy_table

    return copy_table(job)


def main() -> None:
    current = session.current()
    job: Job = pickle.loads(b64decode(current.call("ingest_job")))
    os.environ.update(job.variables | dict(os.environ))
    job.scratch.mkdir(parents=True, exist_ok=True)
    try:
        copied = _copy(job)
    except TaskError as error:
        raise session.HostError(error.message, error.code) from None
    checkpoints.leave_note(job.location, job.state, copied.checkpoint)
    for key, value in copied.values.items():
        current.set_value(key, value)


if __name__ == "__main__":
    main()
