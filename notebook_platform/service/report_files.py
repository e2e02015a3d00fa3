"""Writes a run's report to a file."""

from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.names import safe_name
from notebook_platform.service.base import ServiceModel
from notebook_platform.service.run_models import SHORT_ID


class ReportFile(ServiceModel):
    run_id: str
    file: Annotated[Path, PlainSerializer(lambda file: file.absolute())]


def write_report(result: RunResult, html: str, page: Path) -> ReportFile:
    """Writes the page at a path or, if that is a folder, into it."""
    if page.is_dir():
        page /= f"report-{safe_name(result.workflow)}-{result.run_id[:SHORT_ID]}.html"
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, "utf-8", errors="replace")
    except OSError as error:
        raise NbpError(f"Cannot write {page}: {error.strerror}. Name another with -o.") from None
    return ReportFile(run_id=result.run_id, file=page)
