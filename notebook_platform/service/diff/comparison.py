"""Works out what differs between two runs, from their records."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.secrets import redactor_of
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.registry.project import Project
from notebook_platform.service.diff import sides
from notebook_platform.service.diff.code import Code, file_diff, read_code, read_executed
from notebook_platform.service.diff.models import (
    Change,
    ComparedRun,
    FileDiff,
    IterationDiff,
    RunDiff,
    TaskDiff,
)
from notebook_platform.service.diff.sides import TaskSide, parameters_of, seconds
from notebook_platform.service.run_models import SHORT_ID, Run
from notebook_platform.sources.kept_files import KeptFiles

_CLEANED = "`nbp clean` has deleted its text"
_Pair = dict[str, Any]
"""The fields of a `Change`, which the model that holds it gives their type."""


class Comparison:
    def __init__(
        self, project: Project, instance: dg.DagsterInstance, show: Callable[[str], Run]
    ) -> None:
        self._project, self._instance, self._show = project, instance, show
        # What was recorded is redacted already, but not of a secret that was declared since.
        self._redactor = redactor_of(project).sparing_chance()

    def of_runs(self, before: Run, after: Run) -> RunDiff:
        runs = before, after
        by_workflow = any(len(run.workflows) > 1 for run in runs)
        old, new = (_tasks_of(run, by_workflow=by_workflow) for run in runs)
        parameters = self._texts(before.parameters, after.parameters)
        return RunDiff.model_validate(
            {
                "before": _compared(before),
                "after": _compared(after),
                "settings": self._texts(*(sides.settings(self._instance, run) for run in runs)),
                "parameters": parameters,
                "commits": _changes(before.commits, after.commits),
                "workflow_files": list(self._workflow_files(before, after)),
                "tasks": {
                    name: self._of_tasks(old.get(name), new.get(name), parameters)
                    for name in new | old
                },
            }
        )

    def _texts(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, _Pair]:
        return _changes(self._redactor.data(dict(before)), self._redactor.data(dict(after)))

    def _workflow_files(self, before: Run, after: Run) -> Iterator[FileDiff]:
        for name in (name for name in after.workflows if name in before.workflows):
            old, new = (sides.workflow_file(self._project, run, name) for run in (before, after))
            if not (old and new):
                file = Change[str](before=name, after=name)
                yield FileDiff(file=file, note=f"it may have changed, but {_CLEANED}")
                continue
            texts = (self._redactor.text(one.decode(errors="replace")) for _, one in (old, new))
            if found := file_diff(Change[str](before=old[0], after=new[0]), *map(Code, texts)):
                yield found

    def _of_tasks(
        self, old: TaskSide | None, new: TaskSide | None, of_run: Mapping[str, _Pair]
    ) -> TaskDiff:
        def both(read: Callable[[TaskSide], Any]) -> _Pair:
            return _pair(old and read(old), new and read(new))

        found: dict[str, Any] = {
            "state": both(lambda one: one.task.state),
            "attempts": both(lambda one: one.task.attempts),
            "seconds": both(lambda one: seconds(one.task.started, one.task.ended)),
            "error": both(self._error),
        }
        if old and new and old.records and new.records:
            found |= {
                "outputs": _changes(old.merged("outputs"), new.merged("outputs")),
                "iterations": list(self._iterations(old, new)),
                "called": self._called(old, new),
            }
            # A failure leaves out most results, which says nothing new.
            if old.task.state is new.task.state:
                found["results"] = self._texts(old.results, new.results)
            if old.is_recorded and new.is_recorded:
                found |= self._recorded(old, new, of_run)
            else:
                found |= self._unrecorded(old, new)
        return TaskDiff.model_validate(found)

    def _error(self, side: TaskSide) -> str | None:
        task = side.task
        has_failed = task.attempts and task.error_code
        return self._redactor.text(f"{task.message} [{task.error_code}]") if has_failed else None

    def _recorded(
        self, old: TaskSide, new: TaskSide, of_run: Mapping[str, _Pair]
    ) -> dict[str, Any]:
        own = self._texts(old.parameters, new.parameters)
        if old.iterations or new.iterations:
            # What varies with the item is listed with the iterations.
            varying = (set(one.merged("parameters")) - set(one.parameters) for one in (old, new))
            own = _without(own, *varying)
        found: dict[str, Any] = {
            "parameters": {name: one for name, one in own.items() if of_run.get(name) != one},
            "inputs": _changes(old.merged("inputs"), new.merged("inputs")),
            "tables": _changes(old.merged("tables"), new.merged("tables")),
            "unknown": [],
        }
        if bool(old.file) == bool(new.file) or (old.python and new.python):
            found["code"] = list(self._code(old, new))
        else:
            short = _short(new if old.file else old)
            found["unknown"].append(f"In {short} it had no file, so its code is not compared.")
        if old.python and new.python:
            found["python"] = _changes(old.python, new.python)
            found["packages"] = _packages(old, new)
        elif old.python or new.python:
            short = _short(new if old.python else old)
            found["unknown"].append(f"In {short} it started no Python, so no package is compared.")
        return found

    def _unrecorded(self, old: TaskSide, new: TaskSide) -> dict[str, Any]:
        """Compares the executed notebooks, which is all that an earlier release kept of code."""
        runs = " and ".join(dict.fromkeys(_short(one) for one in (old, new) if not one.is_recorded))
        before, after = (read_executed(one.notebook, self._redactor.text) for one in (old, new))
        lacks = "modules" if before and after else "code"
        found: dict[str, Any] = {
            "unknown": [f"Its {lacks}, own parameters, packages and inputs in {runs} are unknown."]
        }
        if before and after:
            name = new.file or old.file or "its notebook"
            diff = file_diff(Change[str](before=name, after=name), before, after)
            found["code"] = [diff] if diff else []
        return found

    def _code(self, old: TaskSide, new: TaskSide) -> Iterator[FileDiff]:
        before, after = old.code, new.code
        pairs: list[tuple[str | None, str | None]] = []
        if old.file in before and new.file in after:
            pairs.append((old.file, new.file))
        others = sorted((before.keys() | after.keys()) - {name for one in pairs for name in one})
        pairs += [
            (name if name in before else None, name if name in after else None) for name in others
        ]
        for first, second in pairs:
            file = Change[str](before=first, after=second)
            if first is None or second is None:
                yield FileDiff(file=file)
            elif before[first][0] == after[second][0]:
                yield from [FileDiff(file=file)] * (first != second)
            elif (then := self._kept(first, *before[first])) and (
                now := self._kept(second, *after[second])
            ):
                yield from filter(None, [file_diff(file, then, now)])
            else:
                yield FileDiff(file=file, note=f"it has changed, but {_CLEANED}")

    def _kept(self, label: str, digest: str, run_id: str) -> Code | None:
        content = KeptFiles(self._project, run_id).read(digest)
        return None if content is None else read_code(label, content, self._redactor.text)

    def _iterations(self, old: TaskSide, new: TaskSide) -> Iterator[IterationDiff]:
        before, after = old.iterations, new.iterations
        for key in after | before:
            then, now = before.get(key), after.get(key)
            parameters = {}
            if then and now and then.is_recorded and now.is_recorded:
                changed = self._texts(parameters_of(then), parameters_of(now))
                parameters = _without(changed, old.parameters.keys() & new.parameters.keys())
            yield IterationDiff.model_validate(
                {
                    "item": self._redactor.data(_item(key)),
                    "state": _pair(then and then.state, now and now.state),
                    "seconds": _pair(_took(then), _took(now)),
                    "parameters": parameters,
                }
            )

    def _called(self, old: TaskSide, new: TaskSide) -> RunDiff | None:
        before, after = (one.task.output.get("run_id") for one in (old, new))
        if before and after and before != after:
            # A run that has been deleted leaves nothing to compare.
            with suppress(NbpError):
                return self.of_runs(self._show(before), self._show(after))
        return None


def _tasks_of(run: Run, *, by_workflow: bool) -> dict[str, TaskSide]:
    return {
        ".".join(run.split(name)) if by_workflow else name: TaskSide(run, task)
        for name, task in run.tasks.items()
    }


def _compared(run: Run) -> ComparedRun:
    facts = run.model_dump(include={"run_id", "workflow", "state", "created"})
    return ComparedRun(**facts, seconds=seconds(run.started, run.ended))


def _packages(old: TaskSide, new: TaskSide) -> dict[str, _Pair]:
    found, before, after = (
        _changes(old.packages, new.packages),
        old.called_packages,
        new.called_packages,
    )
    for file in before.keys() & after.keys():
        for name, change in _changes(before[file], after[file]).items():
            if found.get(name) != change:
                found[f"{name} (in {file})"] = change
    return found


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, _Pair]:
    # As text, NaN equals itself, and 1 does not equal True.
    return {
        name: _pair(before.get(name), after.get(name))
        for name in sorted({*before, *after})
        if repr(before.get(name)) != repr(after.get(name))
    }


def _pair(before: Any, after: Any) -> _Pair:
    return {"before": before, "after": after}


def _without(changes: dict[str, _Pair], *names: Any) -> dict[str, _Pair]:
    return {name: one for name, one in changes.items() if not any(name in some for some in names)}


def _item(key: str) -> Any:
    text = key.rpartition("#")[0]
    try:
        return json.loads(text)
    except ValueError:
        # A secret that was redacted from it may have taken a quote along.
        return text


def _took(record: AttemptRecord | None) -> float | None:
    return seconds(record.started, record.ended) if record else None


def _short(side: TaskSide) -> str:
    return side.run.run_id[:SHORT_ID]
