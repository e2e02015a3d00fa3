"""Keeps the generations of a cached virtualenv, and says which of them tasks use.

A generation never changes once it is built, so a refresh disturbs no running task.
"""

import json
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import discard, write_file
from notebook_platform.execution.deadline import Stopped
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.packages.cached_folder import build_folder, held, keep
from notebook_platform.execution.packages.logins import (
    expanded,
    hide_logins,
    logins_as_variables,
    masked,
    unexpanded,
    with_logins,
    without_logins,
)
from notebook_platform.execution.packages.overlay_venv import Virtualenv, overlay_at
from notebook_platform.execution.packages.requirement_lines import RequirementSet
from notebook_platform.execution.packages.resolution import (
    SOURCE,
    Resolution,
    by_name,
    described,
    pin_of,
)
from notebook_platform.execution.packages.uv_settings import index_identity
from notebook_platform.execution.packages.venv_cache import (
    CURRENT_SUFFIX,
    READY_FILE,
    folder_for,
)
from notebook_platform.execution.running_attempt import RunningAttempt

_RESOLUTIONS_FILE = "resolutions.json"
_NOT_CONTENT = r"^\.\./|\.pyc,|\.dist-info/"


@dataclass(frozen=True)
class Plan:
    """Says which versions one step of a build installs. With no fields, it is the newest."""

    exactly: Resolution | None = None
    constraints: tuple[str, ...] = ()


class Layer(ABC):
    """Packages that are installed on a base, in steps that each have their requirements."""

    origin: str

    def __init__(
        self, running: RunningAttempt, base: Virtualenv, steps: Sequence[RequirementSet]
    ) -> None:
        self.running, self.base, self.steps = running, base, steps
        self._root = running.attempt.source.root.as_uri()
        for line in (line for step in steps for line in step.lines):
            hide_logins(expanded(line, running.placement.env), running.secrets.in_output)

    @abstractmethod
    def _install(self, folder: Path, plans: Sequence[Plan], *, anew: bool) -> Iterator[None]:
        """Makes the virtualenv, and yields after each step. `anew` passes by downloads' caches."""

    def _identity(self) -> Any:
        """Returns what else tells this layer from another."""
        return None

    def venv_at(self, folder: Path) -> Virtualenv:
        return overlay_at(folder, self.base)

    @cached_property
    def asked(self) -> list[tuple[str, ...]]:
        """Each step's requirements, as records and messages give them."""
        redact = self.running.secrets.in_output.text
        return [
            tuple(redact(masked(line)).replace(self._root, SOURCE) for line in step.lines)
            for step in self.steps
        ]

    def current(self) -> Path | None:
        """Returns the generation that a new run would use, if one is built."""
        with suppress(FileNotFoundError):
            folder = self.pointer.with_name(self.pointer.read_text())
            return folder if (folder / READY_FILE).exists() else None
        return None

    def use(self) -> Virtualenv:
        """Returns the generation for the attempt, and records and logs what it holds."""
        folder = self._as_pinned() or self._kept_current()
        if folder is None:
            with held(self.pointer.with_suffix(".build"), self.running):
                folder = self._kept_current() or self._first()
        for found in resolutions_in(folder):
            self.running.attempt.resolved.append(found)
            self.running.log.note("stderr", f"{described(found)}\n")
        return self.venv_at(folder)

    def renewed(self) -> Path:
        """Resolves the requirements anew, and returns the generation for `point`."""
        old, new = self._kept_current(), self._build([Plan()] * len(self.steps), anew=True)
        if old is None or self._contents(old) != self._contents(new):
            return new
        # What is built on the old one stays valid.
        write_file(old / _RESOLUTIONS_FILE, (new / _RESOLUTIONS_FILE).read_bytes())
        discard(new)
        return old

    def _contents(self, folder: Path) -> Any:
        # A file may have been uploaded again under the same version.
        records = self.venv_at(folder).packages[0].glob("*.dist-info/RECORD")
        lines = {line for file in records for line in file.read_text("utf-8").splitlines()}
        return _pins_in(folder), {line for line in lines if not re.search(_NOT_CONTENT, line)}

    def installable(self, step: RequirementSet, pins: Sequence[str]) -> list[str]:
        """Turns a step's pins into lines of a requirements file."""
        lines = [with_logins(pin, step.lines).replace(SOURCE, self._root) for pin in pins]
        return [f"-e {one.partition(' @ ')[2]}" if one.startswith("-e ") else one for one in lines]

    def _listed(self, name: str, lines: Sequence[str], logins: dict[str, str]) -> Path:
        """Writes a requirements file, and adds to `logins` the variables that it needs."""
        file = self.running.scratch / f"{name}.txt"
        text = logins_as_variables("\n".join(lines), self.running.placement.env, logins)
        file.write_text(text, "utf-8")
        return file

    @cached_property
    def pointer(self) -> Path:
        """The file that names the current generation. Its own name sums up the layer."""
        attempt, env = self.running.attempt, self.running.placement.env
        steps = [
            [sorted(without_logins(expanded(line, env)) for line in step.lines), step.digests]
            for step in self.steps
        ]
        wanted = json.dumps(steps)
        # An editable package goes on being read from its folder.
        if not any(line.startswith("-e") for step in self.steps for line in step.lines):
            wanted = wanted.replace(self._root, SOURCE)
        base = [
            str(self.base.python.resolve()),
            str(self.base.python),
            *map(str, installed(self.base)),
        ]
        indexes = index_identity(self.running, self.base.programs, attempt.project.root)
        identity = [self.origin, wanted, base, indexes, self._identity()]
        return folder_for(attempt.project, identity).with_suffix(CURRENT_SUFFIX)

    def _kept_current(self) -> Path | None:
        folder = self.current()
        return folder if folder and keep(self.running, folder) else None

    def _first(self) -> Path:
        folder = self._build([Plan()] * len(self.steps))
        point(self.pointer, folder)
        return folder

    def _build(self, plans: Sequence[Plan], *, anew: bool = False) -> Path:
        folder = self.pointer.with_name(f"{self.pointer.stem}-{uuid.uuid4().hex[:8]}")
        now = datetime.now(UTC).isoformat(timespec="seconds")

        def build(folder: Path) -> None:
            found, before = [], set[str]()
            steps = zip(self._install(folder, plans, anew=anew), self.asked, plans, strict=True)
            for _, asked, plan in steps:
                after = set(self._pins(self.venv_at(folder).packages[0]))
                added = Resolution(self.origin, asked, tuple(sorted(after - before)), now)
                found.append(asdict(plan.exactly or added))
                before = after
            (folder / _RESOLUTIONS_FILE).write_text(json.dumps(found))

        keep(self.running, folder)
        build_folder(folder, build)
        return folder

    def _pins(self, packages: Path) -> Iterator[str]:
        lines = [line for step in self.steps for line in step.lines]
        for found in map(Distribution.at, packages.glob("*.dist-info")):
            pin = pin_of(found.name, found.version, found.read_text("direct_url.json"))
            pin = unexpanded(without_logins(pin), lines, self.running.placement.env)
            yield pin.replace(self._root, SOURCE)

    def _as_pinned(self) -> Path | None:
        """Returns a generation with the attempt's pinned versions, or as many as can be had."""
        if not (pinned := self.running.attempt.pinned):
            return None
        pins = by_name(pin for one in pinned if one.origin == self.origin for pin in one.pins)
        # Requirements that were edited since keep the versions of the packages that they had.
        loose = Plan(constraints=tuple(pin for pin in pins.values() if " @ " not in pin))
        known = {one.requirements: Plan(one) for one in pinned if one.origin == self.origin}
        plans = [known.get(asked, loose) for asked in self.asked]
        if all(plan == Plan() for plan in plans):
            return None
        if folder := self._following(plans):
            return folder
        try:
            with held(self.pointer.with_suffix(".build"), self.running):
                return self._following(plans) or self._build(plans)
        except Stopped:
            raise
        except Failure as failure:
            self.running.notice(
                "The earlier versions of the packages cannot be installed, so today's are used. "
                + failure.message
            )
            return None

    def _following(self, plans: Sequence[Plan]) -> Path | None:
        others = sorted(self.pointer.parent.glob(f"{self.pointer.stem}-*/{READY_FILE}"))
        for folder in filter(None, [self.current(), *(file.parent for file in others)]):
            with suppress(FileNotFoundError):
                if all(map(_follows, _pins_in(folder), plans)) and keep(self.running, folder):
                    return folder
        return None


def point(pointer: Path, folder: Path) -> None:
    """Makes a generation the one that new runs use."""
    write_file(pointer, folder.name)


def _follows(pins: tuple[str, ...], plan: Plan) -> bool:
    if plan.exactly:
        return pins == plan.exactly.pins
    wanted = by_name(plan.constraints)
    return all(wanted.get(name, pin) == pin for name, pin in by_name(pins).items())


def _pins_in(folder: Path) -> list[tuple[str, ...]]:
    return [found.pins for found in resolutions_in(folder)]


def resolutions_in(folder: Path) -> list[Resolution]:
    return list(map(Resolution.of, json.loads((folder / _RESOLUTIONS_FILE).read_bytes())))


def installed(venv: Virtualenv) -> list[Path]:
    """Returns the metadata of each package, in the order in which Python finds them."""
    return [path for folder in venv.packages for path in sorted(folder.glob("*.*-info"))]
