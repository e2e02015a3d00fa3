"""`Platform` is the entry point to a project's services."""

from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Actor, local_actor
from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.registry.models.alerts import is_email_address
from notebook_platform.registry.project import Project, find_project
from notebook_platform.service.new_project import NewProject, write_project

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.service.audit import AuditLog
    from notebook_platform.service.backups import Backups, Restored
    from notebook_platform.service.compute import ComputeQuotas
    from notebook_platform.service.connections import Connections
    from notebook_platform.service.files import Files
    from notebook_platform.service.outputs import Outputs
    from notebook_platform.service.packages import Packages
    from notebook_platform.service.runs import Runs
    from notebook_platform.service.schedules import Schedules
    from notebook_platform.service.submissions import Submissions
    from notebook_platform.service.tables import CatalogTables
    from notebook_platform.service.tokens import Tokens
    from notebook_platform.service.workflow_files import WorkflowFiles
    from notebook_platform.service.workflows import Workflows


class DeliveryError(NbpError):
    """An alert did not reach its recipient."""


class Platform:
    """Offers one project's workflows, runs, schedules, outputs and compute.

    The project is the given folder, else `NBP_PROJECT`, else the nearest folder upward that holds
    workflows/. Relative paths in calls start at `working_folder`, by default the project's root.
    A server names the `actor` whose roles bind the calls, and shares its open `instance`.
    """

    def __init__(
        self,
        project: str | Path | None = None,
        working_folder: str | Path | None = None,
        *,
        actor: Actor | None = None,
        instance: "dg.DagsterInstance | None" = None,
    ):
        self.root = find_project(Path(project) if project else None).root
        self.working_folder = Path(working_folder or self.root)
        self.actor = actor or local_actor()
        self._context = self.root, self.working_folder, self.actor, instance

    # Each service is imported on first use, which keeps every command quick to start.
    @property
    def workflows(self) -> "Workflows":
        from notebook_platform.service.workflows import Workflows

        return Workflows(*self._context)

    @property
    def runs(self) -> "Runs":
        from notebook_platform.service.runs import Runs

        return Runs(*self._context)

    @property
    def schedules(self) -> "Schedules":
        from notebook_platform.service.schedules import Schedules

        return Schedules(*self._context)

    @property
    def outputs(self) -> "Outputs":
        from notebook_platform.service.outputs import Outputs

        return Outputs(*self._context)

    @property
    def connections(self) -> "Connections":
        from notebook_platform.service.connections import Connections

        return Connections(*self._context)

    @property
    def files(self) -> "Files":
        from notebook_platform.service.files import Files

        return Files(*self._context)

    @property
    def tables(self) -> "CatalogTables":
        from notebook_platform.service.tables import CatalogTables

        return CatalogTables(*self._context)

    @property
    def compute(self) -> "ComputeQuotas":
        from notebook_platform.service.compute import ComputeQuotas

        return ComputeQuotas(*self._context)

    @property
    def packages(self) -> "Packages":
        from notebook_platform.service.packages import Packages

        return Packages(*self._context)

    @property
    def backups(self) -> "Backups":
        from notebook_platform.service.backups import Backups

        return Backups(*self._context)

    @staticmethod
    def restore(
        file: str | Path,
        folder: str | Path,
        *,
        postgres_url: str | None = None,
        dagster_home: str | Path | None = None,
    ) -> "Restored":
        """Brings a backup up in a folder that is empty or does not exist."""
        from notebook_platform.service.backups import restore

        return restore(file, folder, postgres_url=postgres_url, dagster_home=dagster_home)

    @property
    def submissions(self) -> "Submissions":
        from notebook_platform.service.submissions import Submissions

        return Submissions(*self._context)

    @property
    def workflow_files(self) -> "WorkflowFiles":
        from notebook_platform.service.workflow_files import WorkflowFiles

        return WorkflowFiles(*self._context)

    @property
    def tokens(self) -> "Tokens":
        from notebook_platform.service.tokens import Tokens

        return Tokens(*self._context)

    @property
    def audit(self) -> "AuditLog":
        from notebook_platform.service.audit import AuditLog

        return AuditLog(*self._context)

    @staticmethod
    def init(folder: str | Path) -> NewProject:
        """Writes a small working project. No existing file is changed."""
        return write_project(Path(folder))

    def send_test_alert(self, recipient: str) -> None:
        """Sends an alert to a destination in platform.yaml, or to an e-mail address."""
        from notebook_platform.alerts.messages import compose
        from notebook_platform.alerts.outbox import PendingAlert
        from notebook_platform.alerts.transport import send

        project = Project(self.root)
        settings = project.platform
        if recipient not in settings.destinations and not is_email_address(recipient):
            # What was typed may be a URL with its password, so it is not repeated.
            hint = suggest(recipient, settings.destinations)
            raise NbpError(
                f"That is no destination in platform.yaml, nor an e-mail address. {hint}"
            )
        facts = [("Project", self.root.name)]
        message = compose("Test alert from Notebook Platform", "info", settings.url, facts)
        try:
            send(project, PendingAlert(event="test", recipient=recipient, message=message))
        except NbpError as error:
            raise DeliveryError(f"The alert did not reach {recipient}. {error}") from None
