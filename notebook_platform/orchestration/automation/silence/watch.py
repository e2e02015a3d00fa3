"""Takes one look at each workflow that has alerts, and alerts on files that have a mistake."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from notebook_platform.alerts.messages import MAX_FAILURES, Fact
from notebook_platform.orchestration.automation.registry_changes import last_change
from notebook_platform.orchestration.automation.silence.look import Look, Mark
from notebook_platform.orchestration.automation.silence.missed_runs import (
    check_schedule,
    check_trigger,
)
from notebook_platform.orchestration.automation.silence.successes import check_age, check_deadline
from notebook_platform.orchestration.automation.watched_workflows import Watched
from notebook_platform.registry.findings import Diagnostic
from notebook_platform.registry.models.alerts import Alert

SAVE_GRACE = timedelta(seconds=10)
"""How long a file may be invalid, as it is in the middle of a save or a checkout."""
_PLATFORM = "platform.yaml"

Marks = dict[str, dict[str, Mark]]
"""The marks of each file. One that a look does not renew is dropped, as in a pause."""


def watch_silence(look: Look, workflows: Iterable[Watched], before: Marks) -> Marks:
    """Raises the alerts that are due, and returns the marks for the next look."""
    watched = [one for one in workflows if one.alerts]
    marks: Marks = {}
    for one in watched:
        old = before.get(one.label, {})
        try:
            marks[one.label] = dict(_look_at(look, one, old))
        except Exception:
            # An error in one workflow must not silence the alerts of all the others.
            logging.getLogger(__name__).exception(f"Cannot raise the alerts of {one.label}.")
            marks[one.label] = old
    if errors := look.project.platform_file.errors:
        alerts = [alert for one in watched for alert in one.alerts]
        mark = before.get(_PLATFORM, {}).get("invalid")
        marks[_PLATFORM] = {"invalid": _check_file(look, _PLATFORM, alerts, errors, mark)}
    return marks


def _look_at(look: Look, watched: Watched, old: dict[str, Mark]) -> Iterator[tuple[str, Mark]]:
    workflow, alerts = watched.workflow, watched.alerts
    if watched.errors:
        yield (
            "invalid",
            _check_file(look, workflow.name, alerts, watched.errors, old.get("invalid")),
        )
    elif look.project.platform_file.errors and "invalid" in old:
        # Some mistakes cannot be seen without platform.yaml.
        yield "invalid", old["invalid"]
    schedules = [one for one in workflow.schedules if look.switches.is_on(workflow.name, one)]
    triggers = [one for one in workflow.triggers if look.switches.is_on(workflow.name, one)]
    if hearing := [alert for alert in alerts if alert.hears_of("missed")]:
        for schedule in schedules:
            prefix = f"schedule {schedule.name}: "
            key = prefix + schedule.in_words()
            # A time that had passed when it was written into the file was not missed.
            is_edited = key not in old and any(one.startswith(prefix) for one in old)
            since = max(look.looked, last_change(look.project)) if is_edited else look.looked
            mark = old.get(key) or Mark(since=since)
            yield key, check_schedule(look, workflow, schedule, hearing, mark)
        for trigger in triggers:
            key = f"trigger {trigger.name}"
            if failing := check_trigger(look, workflow, trigger, hearing, old.get(key)):
                yield key, failing
    if (workflow.schedules or workflow.triggers) and not (schedules or triggers):
        return
    for alert in alerts:
        if clock := alert.no_success_by:
            key = f"by {clock} {alert.timezone} {alert.to}"
            mark = old.get(key) or Mark(since=look.now)
            yield key, check_deadline(look, workflow, schedules, alert, clock, mark)
        if limit := alert.no_success_for:
            key = f"for {limit} {alert.to}"
            mark = old.get(key) or Mark(since=look.now)
            yield key, check_age(look, workflow, alert, limit, mark)


def _check_file(
    look: Look, name: str, alerts: Iterable[Alert], errors: Sequence[Diagnostic], mark: Mark | None
) -> Mark:
    mark = mark or Mark(since=look.now)
    if mark.told or look.now - mark.since < SAVE_GRACE:
        return mark
    shown = errors[:MAX_FAILURES]
    lines = (f"{one.file}:{one.line}: {look.redacted(one.message) or one.message}" for one in shown)
    facts: list[Fact] = [("Mistake", line) for line in lines]
    facts.append(("Mistakes not shown", len(errors) - len(shown)))
    facts.append(("Remedy", "Runs fail until it is mended. `nbp validate` says how."))
    hearing = [alert for alert in alerts if alert.hears_of("invalid")]
    look.alert(hearing, name, "has become invalid", "invalid", mark.since, facts)
    return Mark(since=mark.since, told=look.now)
