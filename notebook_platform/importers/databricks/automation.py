"""Translates a job's schedule, triggers and notifications, all paused or disabled."""

import re
from typing import Any

from notebook_platform.importers.databricks.fields import Fields
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind, Refusal

_OVERDUE = "on_duration_warning_threshold_exceeded"
_EVENTS = {"on_start": "start", "on_success": "success", "on_failure": "failure"}
# Java's three-letter zones that are not IANA names, or that mean something else there.
_JAVA_ZONES = {
    "AET": "Australia/Sydney",
    "BET": "America/Sao_Paulo",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "ECT": "Europe/Paris",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "PST": "America/Los_Angeles",
    "Z": "UTC",
}


def time_zone(java_name: str) -> str:
    if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])0?(\d\d?)(?::?00)?", java_name):
        # The Etc zones count the other way.
        return f"Etc/GMT{'+' if offset[1] == '-' else '-'}{offset[2]}"
    return _JAVA_ZONES.get(java_name, java_name)


def schedules(translation: Translation) -> list[dict[str, Any]]:
    settings = translation.settings
    found: list[dict[str, Any]] = []
    with translation.optional_part("The schedule"):
        if cron := settings.section("schedule"):
            cron.skip("pause_status")
            zone = time_zone((cron.text("timezone_id") or "UTC").strip())
            expression = cron.required("quartz_cron_expression").strip()
            found.append({"name": "schedule", "cron": expression, "timezone": zone})
    with translation.optional_part("The periodic trigger"):
        if periodic := settings.section("trigger").section("periodic"):
            unit = periodic.required("unit").lower().removesuffix("s")
            found.append({"name": "periodic", "every": unit})
            if (interval := periodic.number("interval") or 1) != 1:
                found[-1]["interval"] = interval
            text = f"The periodic trigger fires at the start of the {unit}, in UTC."
            translation.note(Kind.CHANGED, text)
    if "continuous" in settings:
        settings.skip("continuous")
        text = "continuous: nothing restarts a run here. The nearest is a schedule every minute."
        translation.note(Kind.LEFT_OUT, text)
    return [schedule | {"paused": True} for schedule in found]


def triggers(translation: Translation) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    with translation.optional_part("The trigger"):
        trigger = translation.settings.section("trigger")
        trigger.skip("pause_status")
        if arrival := trigger.section("file_arrival"):
            watch: dict[str, Any] = {"path": arrival.required("url")}
            if quiet := arrival.number("wait_after_last_change_seconds"):
                watch["settle"] = duration(quiet)
            if cooldown := arrival.number("min_time_between_triggers_seconds"):
                watch["cooldown"] = duration(cooldown)
            watch["ignore_overwrites"] = True
            found.append({"name": "file_arrival", "file_arrival": watch})
            text = f"The file trigger watches {watch['path']}. Check that files arrive there now."
            translation.note(Kind.TO_DO, text)
        if update := trigger.section("table_update") or trigger.section("table"):
            tables = update.texts("table_names")
            outputs = [table.rpartition(".")[2].strip("`") for table in tables]
            condition = "all" if update.text("condition") == "ALL_UPDATED" else "any"
            watch = {"outputs": outputs, "condition": condition}
            found.append({"name": "table_update", "output_update": watch})
            text = f"The trigger on {', '.join(tables)} needs managed outputs of the same names."
            translation.note(Kind.CHANGED, text)
    return [trigger | {"paused": True} for trigger in found]


def alerts(translation: Translation, owner: Fields) -> list[dict[str, Any]]:
    """Returns the alerts of a job, or of one of its tasks."""
    found: list[dict[str, Any]] = []
    with translation.optional_part("The notifications"):
        options = owner.section("notification_settings")
        options.skip("no_alert_for_skipped_runs")
        owner.section("email_notifications").skip("no_alert_for_skipped_runs")
        events_by_recipients: dict[tuple[str, ...], list[str]] = {}
        for key, event in _EVENTS.items():
            if recipients := _recipients(owner, key):
                events_by_recipients.setdefault(recipients, []).append(event)
        mutes_canceled = options.flag("no_alert_for_canceled_runs")
        last_only = options.flag("alert_on_last_attempt")
        reports_retries = translation.task and "max_retries" in owner and not last_only
        for recipients, events in events_by_recipients.items():
            if "failure" in events and reports_retries:
                translation.note(Kind.CHANGED, "A failure is reported after the last retry only.")
            canceled = ["canceled"] if "failure" in events and not mutes_canceled else []
            found.append({"on": events + canceled, "to": list(recipients)})
    for rule in owner.section("health").sections("rules"):
        rule.skip("op", "value")
        with translation.optional_part("A health rule"):
            if (metric := rule.required("metric")) != "RUN_DURATION_SECONDS":
                raise Refusal(f"{metric} is not measured here.")
            limit = duration(rule.number("value") or 0)
            if not (recipients := _recipients(owner, _OVERDUE)):
                # The warning is still worth keeping: it showed in Databricks' own pages.
                recipients = ("oncall",)
                text = 'The health rule notified nobody. Its alert names the destination "oncall".'
                translation.note(Kind.CHANGED, text)
            found.append({"running_longer_than": limit, "to": list(recipients)})
    return [alert | {"disabled": True} for alert in found]


def _recipients(owner: Fields, event: str) -> tuple[str, ...]:
    listed = owner.section("email_notifications").texts(event)
    addresses = [part for text in listed for part in re.split(r"[,;\s]+", text) if part]
    hooks = owner.section("webhook_notifications").sections(event)
    return tuple(dict.fromkeys([*addresses, *(f"webhook-{hook.required('id')}" for hook in hooks)]))


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("m", 60), ("s", 1)):
        if seconds % length == 0:
            return f"{int(seconds // length)}{unit}"
    return f"{round(seconds * 1000)}ms"
