"""Hands one alert to Apprise. A destination's URL is a secret, so no message shows it."""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote

from notebook_platform.alerts.outbox import PendingAlert
from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.alerts import MAIL_SERVER, is_email_address
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.project import Project

if TYPE_CHECKING:
    from apprise import NotifyBase

# With Apprise's own 4 seconds, a slow server would get the alert and then get it again.
READ_TIMEOUT = 10.0


def readable_platform(project: Project) -> Platform:
    """Returns as much of platform.yaml as can be read."""
    # A mistake elsewhere in it fails every run, and someone must hear of that.
    return project.platform_file.partial or Platform()


def send(project: Project, alert: PendingAlert) -> None:
    """Sends an alert, or raises `NbpError`. Adds each address that got it to `alert.reached`."""
    from apprise.plugins.email import NotifyEmail

    destinations = readable_platform(project).destinations
    is_address = alert.recipient not in destinations and is_email_address(alert.recipient)
    name = MAIL_SERVER if is_address else alert.recipient
    if name not in destinations:
        raise NbpError(f'The destination "{name}" is not in platform.yaml, or has a mistake there.')
    url = destinations[name].url.reveal(project.root).strip()
    service = _service(name, url)
    if not isinstance(service, NotifyEmail):
        if is_address:
            raise NbpError(f'The destination "{name}" is no mail server. Give it a mailtos:// URL.')
        secrets = [part for part in re.findall(r"[^/:@?&=]{6,}", url) if part != service.host]
        _notify(service, alert, secrets)
        return
    # One at a time, so that an address which is refused brings the others no second copy.
    targets: list[Any] = [(False, alert.recipient)] if is_address else service.targets
    if not targets:
        raise NbpError(f'The destination "{name}" has no valid address. Add ?to= to its URL.')
    errors = []
    for target in (target for target in targets if target[1] not in alert.reached):
        service.targets = [target]
        try:
            _notify(service, alert, [service.password] if service.password else [])
        except NbpError as error:
            errors.append(error)
        else:
            alert.reached.append(target[1])
    if errors:
        raise errors[0]


def _service(name: str, url: str) -> "NotifyBase":
    from apprise import Apprise, AppriseAsset
    from apprise.plugins.custom_json import NotifyJSON

    # Without these, messages would carry Apprise's name, and its logo from GitHub.
    asset = AppriseAsset(
        app_id="Notebook Platform",
        app_desc="Notebook Platform",
        image_url_mask="",
        image_url_logo="",
        async_mode=False,
        interpret_emojis=False,
    )
    # Apprise knows the web addresses of Slack, Teams and others. Any other is a plain webhook.
    service = Apprise.instantiate(url, asset=asset)
    if service is None and re.match(r"https?://", url):
        # Apprise would take the query for its own options, and a webhook may keep its key there.
        address, _, query = url.partition("?")
        service = Apprise.instantiate(f"json{address.removeprefix('http')}", asset=asset)
        if isinstance(service, NotifyJSON):
            service.params = dict(parse_qsl(query, keep_blank_values=True))
    if service is None:
        raise NbpError(
            f'Apprise does not accept the URL of the destination "{name}". '
            "Check its scheme, and percent-encode symbols in a password."
        )
    if "rto=" not in url:
        service.socket_read_timeout = READ_TIMEOUT
    return service


def _notify(service: "NotifyBase", alert: PendingAlert, secrets: list[str]) -> None:
    from apprise import Apprise

    message = alert.message
    result = Apprise(service).notify(message.body, message.title, message.tone, body_format="text")
    if not result:
        said = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
        cause = " ".join(said[:1]) or "The destination did not take it."
        for secret in secrets:
            cause = cause.replace(secret, "[REDACTED]").replace(unquote(secret), "[REDACTED]")
        raise NbpError(cause[:500])
