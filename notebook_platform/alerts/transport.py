"""Sends one alert. A destination's URL is a secret, so no message shows it."""

import json
import re
from typing import Any
from urllib.parse import unquote

from apprise import Apprise, AppriseAsset, NotifyBase, OverflowMode
from apprise.plugins.custom_form import NotifyForm
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.custom_xml import NotifyXML
from apprise.plugins.email import NotifyEmail

from notebook_platform.alerts import webhook
from notebook_platform.alerts.apprise_patches import exchange
from notebook_platform.alerts.outbox import PendingAlert
from notebook_platform.base.errors import NbpError
from notebook_platform.registry.last_valid import alert_settings, remember_alert_settings
from notebook_platform.registry.models.alerts import MAIL_SERVER, is_email_address
from notebook_platform.registry.project import Project

_KEY_HEADER = "Idempotency-Key"
_TLS_MAIL_PORT = 465


def send(project: Project, alert: PendingAlert) -> None:
    """Sends an alert, or raises `NbpError`. Adds each address that got it to `alert.reached`."""
    remember_alert_settings(project)
    destinations = alert_settings(project).destinations
    is_address = alert.recipient not in destinations and is_email_address(alert.recipient)
    name = MAIL_SERVER if is_address else alert.recipient
    if name not in destinations:
        raise NbpError(f'The destination "{name}" is not in platform.yaml, or has a mistake there.')
    url = destinations[name].url.reveal(project.root).strip()
    service = _service(name, url)
    if isinstance(service, NotifyEmail):
        _mail(name, service, alert, is_address=is_address)
    elif is_address:
        raise NbpError(f'The destination "{name}" is no mail server. Give it a mailtos:// URL.')
    elif service is None:
        _post(url, alert)
    else:
        secrets = [part for part in re.findall(r"[^/:@?&=]{6,}", url) if part != service.host]
        _notify(service, alert, secrets)


def _post(url: str, alert: PendingAlert) -> None:
    message = alert.message
    # The members are those of Apprise's json://, so that one receiver serves both.
    payload = {
        "version": NotifyJSON.json_version,
        "id": alert.id,
        "title": message.title,
        "message": message.body,
        "attachments": [],
        "type": message.tone,
    }
    headers = {"Content-Type": "application/json", _KEY_HEADER: alert.id}
    webhook.call(url, json.dumps(payload).encode(), headers)


def _mail(name: str, service: NotifyEmail, alert: PendingAlert, *, is_address: bool) -> None:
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


def _service(name: str, url: str) -> NotifyBase | None:
    """Returns Apprise's service for a URL, or `None` for a plain webhook."""
    # Without these, messages would carry Apprise's name, and its logo from GitHub.
    asset = AppriseAsset(
        app_id=webhook.SENDER,
        app_desc=webhook.SENDER,
        image_url_mask="",
        image_url_logo="",
        async_mode=False,
        interpret_emojis=False,
        # A login page would answer 200, and the alert would count as delivered.
        http_redirects=False,
    )
    # Apprise knows the web addresses of Slack, Teams and others. Any other is a plain webhook.
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        if re.match(r"https?://", url, re.IGNORECASE):
            return None
        raise NbpError(
            f'Apprise does not accept the URL of the destination "{name}". '
            "Check its scheme, and percent-encode symbols in a password."
        )
    options = set(re.findall(r"[?&](\w+)=", url.lower()))
    if "rto" not in options:
        service.socket_read_timeout = webhook.TIMEOUT
    if "overflow" not in options and service.overflow_mode == OverflowMode.UPSTREAM:
        service.overflow_mode = OverflowMode.TRUNCATE
    if isinstance(service, NotifyEmail):
        # For mail, this one limit holds for every answer.
        if "cto" not in options:
            service.socket_connect_timeout = service.socket_read_timeout
        if "mode" not in options and service.port == _TLS_MAIL_PORT:
            service.secure_mode = "ssl"
    return service


def _give_key(service: Any, key: str) -> bool:
    """Sets the key by which a service drops a repeat, and returns whether it has a place for it."""
    if isinstance(service, NotifyJSON | NotifyForm | NotifyXML):
        service.headers.setdefault(_KEY_HEADER, key)
        if isinstance(service, NotifyJSON):
            service.payload_extras.setdefault("id", key)
    # With any other action, Apprise has a key of its own that pairs a failure with its success.
    elif hasattr(service, "dedup") and getattr(service, "action", None) == "trigger":
        service.dedup = service.dedup or key
    elif type(service).__name__ in ("NotifyOpsgenie", "NotifyJira"):
        service.alias = service.alias or key
    else:
        return isinstance(service, NotifyEmail)
    return True


def _notify(service: NotifyBase, alert: PendingAlert, secrets: list[str]) -> None:
    message, body = alert.message, alert.message.body
    if not _give_key(service, alert.id):
        heading, gap, rest = body.partition("\n\n")
        body = f"{heading}\nAlert: {alert.id}{gap}{rest}"
    with exchange(alert.id) as seen:
        result = Apprise(service).notify(body, message.title, message.tone, body_format="text")
    if seen.refusal:
        raise seen.refusal
    if not result:
        said = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
        cause = " ".join(said[:1]) or "The destination did not take it."
        for secret in secrets:
            cause = cause.replace(secret, "[REDACTED]").replace(unquote(secret), "[REDACTED]")
        raise NbpError(cause[:500])
