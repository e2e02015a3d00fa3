"""The routes of runs and backfills."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import HTMLResponse, Response, StreamingResponse

from notebook_platform.base.errors import NotFound
from notebook_platform.server.api.shared import (
    Call,
    IdempotencyKey,
    Limit,
    Name,
    OptionalWord,
    Slice,
    Word,
)
from notebook_platform.server.ui.policy import SANDBOX
from notebook_platform.service.logs import AttemptLog
from notebook_platform.service.requests import BackfillRequest, RepairRequest, RunRequest
from notebook_platform.service.run_models import Run, RunSummary
from notebook_platform.service.submissions import QueuedBackfill

router = APIRouter(tags=["runs"])


def _giving(media_type: str) -> dict[int | str, dict[str, Any]]:
    # As the route's response class, the type would also be documented for its errors.
    return {200: {"content": {media_type: {}}}}


@router.post("/workflows/{name}/runs", response_model=Run, status_code=201)
def start_run(
    call: Call,
    name: Name,
    request: RunRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queues a run, and answers at once."""
    submissions = call.platform.submissions
    return call.answer(submissions.start(name, request or RunRequest(), idempotency_key), 201)


@router.get("/runs", response_model=list[RunSummary])
def list_runs(
    call: Call, workflow: OptionalWord = None, limit: Limit = 20, before: OptionalWord = None
) -> Response:
    """Lists runs, newest first. `before` is the id of the last run of the page before."""
    runs = call.platform.runs.list(workflow, limit=limit + 1, before=before)
    return call.page(runs[:limit], **({"before": runs[limit - 1].run_id} if runs[limit:] else {}))


@router.get("/runs/{run}", response_model=Run)
def show_run(call: Call, run: Name) -> Response:
    """Gives a run's state and its tasks' results. A unique start of its id will do."""
    return call.answer(call.platform.runs.show(run))


@router.delete("/runs/{run}", status_code=204)
def delete_run(call: Call, run: Name) -> Response:
    """Removes a run that has ended from the history."""
    call.platform.runs.delete(run)
    return Response(status_code=204)


@router.post("/runs/{run}/cancel", response_model=Run)
def cancel_run(call: Call, run: Name) -> Response:
    """Stops a run, and answers when its tasks' processes are gone."""
    return call.answer(call.platform.runs.cancel(run))


@router.post("/runs/{run}/repair", response_model=Run, status_code=201)
def repair_run(
    call: Call,
    run: Name,
    request: RepairRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queues a run of what failed or never ran, and answers at once."""
    submissions = call.platform.submissions
    return call.answer(submissions.repair(run, request or RepairRequest(), idempotency_key), 201)


@router.get("/runs/{run}/logs", response_model=list[AttemptLog])
def list_logs(call: Call, run: Name, window: Slice, task: OptionalWord = None) -> Response:
    """Lists what each attempt printed."""
    return call.slice(call.platform.runs.logs(run, task), window)


@router.get("/runs/{run}/log", response_class=Response, responses=_giving("text/plain"))
def read_log(
    call: Call,
    run: Name,
    task: Word,
    attempt: Word,
    start: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
) -> Response:
    """Streams one attempt's log, from a byte on."""
    for log in call.platform.runs.logs(run, task):
        if log.attempt == attempt:
            return StreamingResponse(log.pieces(start), media_type="text/plain")
    raise NotFound(f'"{task}" has no log of "{attempt}". The run\'s /logs lists its attempts.')


@router.get("/runs/{run}/report", response_class=Response, responses=_giving("text/html"))
def report_run(call: Call, run: Name, hide_code: bool = False) -> Response:
    """Gives the run as one HTML page."""
    page = call.platform.runs.report_page(run, hide_code=hide_code)
    return HTMLResponse(page.encode(errors="replace"), headers=SANDBOX)


@router.post("/workflows/{name}/backfills", response_model=QueuedBackfill, status_code=201)
def start_backfill(call: Call, name: Name, request: BackfillRequest) -> Response:
    """Has the scheduler queue a run for each window in a range, and answers at once."""
    return call.answer(call.platform.submissions.backfill(name, request), 201)


@router.get("/backfills/{backfill}", response_model=QueuedBackfill)
def show_backfill(call: Call, backfill: Name) -> Response:
    """Gives a backfill's state, and the latest run of each window."""
    return call.answer(call.platform.submissions.show_backfill(backfill))


@router.post("/backfills/{backfill}/cancel", response_model=QueuedBackfill)
def cancel_backfill(call: Call, backfill: Name) -> Response:
    """Has the scheduler cancel a backfill's runs, and start no more."""
    return call.answer(call.platform.submissions.cancel_backfill(backfill))
