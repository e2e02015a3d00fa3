"""One round: start the server, inject faults while events come, let it settle, and check."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from random import Random

from notebook_platform.orchestration.automation.status import Status
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.chaos import checks, faults
from notebook_platform_tests.chaos.machine import minute_of
from notebook_platform_tests.chaos.project import MISSED_WINDOWS, ROWS
from notebook_platform_tests.projects import wait_for

_PATIENCE = 420
"""Violations that stay the same for this many seconds are final. An alert's retries pause long."""
_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)


class Violations(Exception):
    pass


class Round:
    def __init__(self, machine, seed, say):
        self.machine, self.random, self.say = machine, Random(seed), say
        self.files = []
        self._mends = {}
        self._next_file = 0
        self._began = self._ended = None

    def play(self, count):
        """Returns a summary, or raises `Violations`."""
        machine, planned = self.machine, faults.plan(self.random, count)
        pauses = [(self.random.uniform(1, 5), self.random.uniform(1, 12)) for _ in planned]
        self._start()
        for number, (fault, (pause, length)) in enumerate(zip(planned, pauses, strict=True), 1):
            self._pass(pause)
            self._inject(fault, length)
            self.say(f"{number}/{count} {fault.__name__}")
        while self._mends:
            self._pass(0.2)
        self._ended = datetime.now(UTC)
        self._settle(self._violations)
        self._repair()
        for name in ("clock", "hourly"):
            machine.platform.schedules.pause(name)
        self._settle(self._final_violations)
        machine.server.terminate()
        machine.server.wait()
        machine.forget_runs()
        self._settle(self._violations_at_rest, serve=False)
        runs = machine.runs()
        failed = sum(run.state != "SUCCESS" for run in runs)
        return (
            f"{count} faults, {len(self.files)} files, {len(runs)} runs ({failed} failed or "
            f"canceled, {machine.resumed_runs()} resumed), {len(machine.alerts())} alerts"
        )

    def _start(self):
        machine = self.machine
        self._began = datetime.now(UTC)
        # The hourly schedule starts out behind, as after an outage.
        for name, since in (("clock", self._began), ("hourly", self._first_hour)):
            schedule = load_workflow(machine.sandbox.project, name).schedules[0]
            Status(machine.sandbox.project, machine.instance).begin(name, schedule, since)
        machine.keep_serving()
        wait_for(lambda: machine.is_serving and machine.has_seen_triggers(), "the daemon", 400)

    @property
    def _first_hour(self):
        return self._began - MISSED_WINDOWS * _HOUR

    def _inject(self, fault, length):
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with suppress(faults.NoVictim):
                if fault not in self._mends:
                    if mend := fault(self.machine, self.random):
                        self._mends[fault] = (time.monotonic() + length, mend)
                    return
            self._pass(0.2)
        raise Violations([f"Nothing ran that {fault.__name__} could hit."])

    def _pass(self, seconds):
        """Lets time pass, in which files arrive, faults are mended and the server is restarted."""
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            self.machine.keep_serving()
            # What a full disk refuses is tried again.
            for fault, (at, mend) in list(self._mends.items()):
                with suppress(OSError):
                    if now > at:
                        mend()
                        del self._mends[fault]
            with suppress(OSError):
                if now > self._next_file:
                    self._deliver_file()
                    self._next_file = now + self.random.uniform(2, 25)
            time.sleep(0.1)

    def _deliver_file(self):
        name = f"{len(self.files):04}.csv"
        draft = self.machine.sandbox.write(f"landing/.{name}", "id\n1\n")
        draft.rename(draft.with_name(name))
        self.files.append(name)

    def _settle(self, look, serve=True):
        """Waits until `look` finds nothing twice, a few polls of the triggers apart."""
        last, changed, clean = None, time.monotonic(), 0
        while clean < (2 if serve else 1):
            if serve:
                self.machine.keep_serving()
            found = list(look())
            clean = 0 if found else clean + 1
            if found != last:
                last, changed = found, time.monotonic()
                self.say(f"settling: {len(found)} open. {' '.join(found[:1])}")
            elif found and time.monotonic() - changed > _PATIENCE:
                raise Violations(found)
            time.sleep(6 if serve else 1)

    def _violations(self):
        """Gives those that concern the events up to the end of the faults."""
        machine = self.machine
        runs, alerts, now = machine.runs(), machine.alerts(), datetime.now(UTC)
        expected = {
            "load": self.files,
            "follow": [run.id for run in runs if run.workflow == "load"],
            "summary": machine.versions("Copies"),
            "clock": _times(self._began, now, _MINUTE),
            "hourly": _times(self._first_hour, now, _HOUR),
        }
        later = {(name, at) for name in ("clock", "hourly") for at in _times(self._ended, now)}
        # After an outage, a schedule with no window runs only its latest time, and alerts.
        missed = {("clock", at) for at in checks.reported_missed(expected["clock"], alerts)}
        yield from checks.event_violations(expected, runs, later | missed)
        due = [run for run in runs if not later & {(run.workflow, one) for one in run.events}]
        yield from checks.ending_violations(due)
        yield from checks.alert_violations(due, alerts)

    def _repair(self):
        """Checks the rows as the faults left them, and then repairs each load, as a user would."""
        machine = self.machine
        runs = [run for run in machine.runs() if run.workflow in ("load", "audit")]
        rows = {name: machine.rows().get(name, []) for name in ("Marks", "Copies", "Audits")}
        if found := list(checks.row_violations(runs, rows)):
            raise Violations(found)
        for run in runs:
            if run.workflow == "load" and run.state != "SUCCESS":
                repair = machine.platform.runs.repair(run.id)
                self.say(f"repair of {run.id}: {repair.state}")
                if repair.state != "SUCCESS":
                    raise Violations([f"The repair of {run.id} is {repair.state}: {repair.tasks}"])

    def _final_violations(self):
        machine = self.machine
        yield from self._violations()
        runs, rows = machine.runs(), machine.rows()
        yield from checks.ending_violations(runs)
        yield from checks.alert_violations(runs, machine.alerts())
        yield from checks.row_violations(runs, rows)
        loads = sum(run.workflow == "load" and not run.is_repair for run in runs)
        for name, keys in {"Marks": loads, "Copies": len(self.files), "Audits": loads}.items():
            if len(rows.get(name, ())) != keys * ROWS:
                yield f"{name} has {len(rows.get(name, ()))} rows in all, and not {keys * ROWS}."
        yield from (f"A share is left: {claim}" for claim in machine.shares())

    def _violations_at_rest(self):
        yield from self._final_violations()
        yield from (f"A process is left: {text}" for text in faults.product_processes().values())


def _times(after, until, step=_MINUTE):
    """Returns the whole minutes or hours in a span."""
    moment = after.replace(second=0, microsecond=0, minute=0 if step == _HOUR else after.minute)
    return [minute_of(moment + step * n) for n in range(1, (until - moment) // step + 1)]
