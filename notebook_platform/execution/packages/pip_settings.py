"""Asks pip what its `pip.conf` files and `PIP_*` variables come to."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure, one_line
from notebook_platform.execution.packages import pip_program
from notebook_platform.execution.packages.logins import hide_logins, without_logins
from notebook_platform.execution.packages.site_settings import site_file
from notebook_platform.execution.packages.venv_cache import cache_key, venvs_folder
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.execution.secret_parts import parts_of

_CHOICES = (
    *("upgrade", "upgrade_strategy", "pre", "prefer_binary", "ignore_dependencies"),
    *("format_control", "release_control", "uploaded_prior_to", "ignore_installed"),
)
_ELSEWHERE = ("target_dir", "prefix_path", "root_path", "use_user_site", "python", "dry_run")


@dataclass(frozen=True)
class PipSettings:
    """The options of `pip install`, under pip's own names."""

    index_url: str
    public_index: str
    """The index that pip asks if nothing names another."""
    extra_index_urls: list[str]
    no_index: bool
    find_links: list[str]
    constraints: list[str]
    cert: str | None
    client_cert: str | None
    trusted_hosts: list[str]
    proxy: str | None
    keyring_provider: str
    timeout: float
    files: list[str]
    """The files that pip looked for."""
    choices: list[Any]
    """The other settings by which pip chooses versions."""
    installs_elsewhere: bool
    """Whether a setting such as `target` keeps packages out of the virtualenv."""


@dataclass(frozen=True)
class SettingsSummary:
    """What a cached environment must agree with. It holds no address, so it may be stored."""

    indexes: str
    """A digest of where packages come from, which a new password leaves alone."""
    constraints: list[str]
    choices: list[Any]
    installs_elsewhere: bool


def pip_request(**request: Any) -> dict[str, str]:
    """Returns the variable that tells `pip_program` what to do."""
    spec = find_spec("pip")
    assert spec and spec.origin
    return {
        pip_program.REQUEST_VARIABLE: json.dumps({"pip": str(Path(spec.origin).parent), **request})
    }


def pip_settings(running: RunningAttempt, programs: Sequence[Path]) -> PipSettings:
    """Returns the settings of pip in the environment with these `bin` folders."""
    asked = subprocess.run(
        [sys.executable, "-I", pip_program.__file__],
        env={**running.placement.env, **pip_request(prefix=str(site_file(programs).parent))},
        cwd=running.attempt.project.root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if asked.returncode:
        # Going on without them would look for private names on the public index.
        said = without_logins(asked.stderr + asked.stdout).strip().rpartition("\n\n")[2]
        raise Failure(
            ErrorCode.ENVIRONMENT_ERROR,
            "pip cannot read its settings, so nothing was installed. Correct pip.conf or the "
            f"PIP_ variable: {one_line(running.secrets.in_output.text(' '.join(said.split())))}",
        )
    options = json.loads(asked.stdout.splitlines()[-1])
    options["installs_elsewhere"] = any(map(options.get, _ELSEWHERE))
    options["choices"] = list(map(options.get, _CHOICES))
    found = PipSettings(**{field.name: options[field.name] for field in fields(PipSettings)})
    for url in (found.index_url, *found.extra_index_urls, *found.find_links, found.proxy or ""):
        hide_logins(url, running.secrets.in_output)
        if parts_of(url):
            running.secrets.in_output.add(url)
    return found


def settings_summary(running: RunningAttempt, programs: Sequence[Path]) -> SettingsSummary:
    """Sums up pip's settings. pip is slow to start, so it is asked only after they change."""
    project, env = running.attempt.project, running.placement.env
    variables = [
        without_logins(f"{name}={env[name]}")
        for name in sorted(env)
        if name.startswith(("PIP_", "XDG_")) or name == "HOME"
    ]
    memo = venvs_folder(project) / f"{cache_key([variables, str(site_file(programs))])}.pip"

    def contents(files: list[str]) -> str:
        return cache_key([content_of(project.root / file) for file in files])

    with suppress(FileNotFoundError, ValueError):
        stored = json.loads(memo.read_bytes())
        if contents(stored["files"]) == stored["contents"]:
            return SettingsSummary(**stored["summary"])
    found = pip_settings(running, programs)
    places = [found.index_url, found.extra_index_urls, found.no_index, found.find_links]
    summary = SettingsSummary(
        cache_key(without_logins(json.dumps(places))),
        list(map(without_logins, found.constraints)),
        found.choices,
        found.installs_elsewhere,
    )
    stored = {"files": found.files, "contents": contents(found.files), "summary": asdict(summary)}
    write_file(memo, json.dumps(stored))
    return summary


def content_of(file: Path) -> str | None:
    """Returns a settings file's text without its logins, or `None` if it cannot be read."""
    with suppress(OSError):
        return without_logins(file.read_text("utf-8", "replace"))
    return None
