"""The share of a resource that a task was given. The run's folder keeps it for the task's step."""

import os
from pathlib import Path

from pydantic import BaseModel

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record
from notebook_platform.compute.ledger import Placement
from notebook_platform.compute.process_limits import gpu_variables
from notebook_platform.compute.specification import Specification


class Grant(BaseModel, defer_build=True):
    """An allocation of CU and GPUs."""

    format: int
    spec: Specification
    placement: Placement | None
    claim_id: str | None = None

    @property
    def cores(self) -> int:
        """The threads that it may keep busy."""
        return self.spec.threads(self.spec.process_cu)

    @property
    def memory(self) -> int:
        """The bytes that it may use."""
        return self.spec.memory(self.spec.process_cu)

    def gpu_variables(self, gpu_index: int = 0, *, is_share_first: bool = False) -> dict[str, str]:
        """Returns the variables that hide all other GPUs. A loop has a share at each index."""
        positions = self.placement[gpu_index] if self.placement else {}
        order = sorted(positions, key=lambda at: (is_share_first and positions[at], int(at)))
        return gpu_variables(self.spec, order, os.environ)


def _file(run_folder: Path, step_key: str) -> Path:
    return run_folder / "compute" / f"{step_key}.json"


def save_grant(
    run_folder: Path,
    step_key: str,
    spec: Specification,
    placement: Placement | None,
    claim_id: str | None = None,
) -> None:
    grant = Grant(format=FORMAT, spec=spec, placement=placement, claim_id=claim_id)
    write_file(
        _file(run_folder, step_key), grant.model_dump_json(by_alias=True, exclude_unset=True)
    )


def load_grant(run_folder: Path, step_key: str) -> Grant | None:
    file = _file(run_folder, step_key)
    if not file.exists():
        return None
    return Grant.model_validate(load_record(file.read_bytes(), file, NbpError))
