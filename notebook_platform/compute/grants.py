"""What a run worker gave a task, kept in the run's folder for the task's process or pod."""

from pathlib import Path

from pydantic import BaseModel

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record
from notebook_platform.compute.ledger import Placement
from notebook_platform.compute.specification import Specification


class Grant(BaseModel, defer_build=True):
    format: int
    spec: Specification
    placement: Placement | None


def _file(run_folder: Path, step_key: str) -> Path:
    return run_folder / "compute" / f"{step_key}.json"


def save_grant(
    run_folder: Path, step_key: str, spec: Specification, placement: Placement | None
) -> None:
    grant = Grant(format=FORMAT, spec=spec, placement=placement)
    write_file(
        _file(run_folder, step_key), grant.model_dump_json(by_alias=True, exclude_unset=True)
    )


def load_grant(run_folder: Path, step_key: str) -> Grant | None:
    file = _file(run_folder, step_key)
    if not file.exists():
        return None
    return Grant.model_validate(load_record(file.read_bytes(), file, NbpError))
