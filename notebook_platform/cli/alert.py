"""`nbp alert`."""

import click

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.cli.shared import current_project


@click.command("alert")
@click.argument("recipient")
def alert_command(recipient: str) -> None:
    """Send a test alert to a destination in platform.yaml, or to an e-mail address."""
    from notebook_platform.alerts.messages import compose
    from notebook_platform.alerts.outbox import PendingAlert
    from notebook_platform.alerts.transport import send
    from notebook_platform.registry.models.alerts import is_email_address

    project = current_project()
    platform = project.platform
    if recipient not in platform.destinations and not is_email_address(recipient):
        # What was typed may be a URL with its password, so it is not repeated.
        hint = suggest(recipient, platform.destinations)
        raise NbpError(f"That is no destination in platform.yaml, nor an e-mail address. {hint}")
    facts = [("Project", project.root.name)]
    message = compose("Test alert from Notebook Platform", "info", platform.url, facts)
    try:
        send(project, PendingAlert(event="test", recipient=recipient, message=message))
    except NbpError as error:
        raise click.ClickException(f"The alert did not reach {recipient}. {error}") from None
    click.echo(f"Sent a test alert to {recipient}.")
