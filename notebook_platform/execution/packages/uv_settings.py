"""Gives uv the package indexes that pip would use, ranked with uv's own."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from notebook_platform.execution.packages.logins import without_logins
from notebook_platform.execution.packages.pip_settings import (
    PipSettings,
    content_of,
    settings_summary,
)
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.formats.cells import nested

_DEFAULT_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_INDEX_VARIABLES = (*_DEFAULT_INDEX, "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_INDEX_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_PIP_TIMEOUT = 15
Table = dict[str, Any]


def index_identity(running: RunningAttempt, programs: Sequence[Path], folder: Path) -> list[Any]:
    """Returns what tells one choice of indexes and constraints from another, for a cache's key."""
    env, root = running.placement.env, running.attempt.project.root
    summary = settings_summary(running, programs)
    tables = [_project_table(root, env), *_machine_tables(env)]
    own = [env.get(name) for name in _INDEX_VARIABLES]
    own += [part.get(key) for table in tables for part in _parts(table) for key in _INDEX_KEYS]
    constraints = [*summary.constraints, *env.get("UV_CONSTRAINT", "").split()]
    return [
        summary.indexes,
        [without_logins(str(value)) for value in own if value],
        [content_of(folder / file) or without_logins(file) for file in constraints],
    ]


def uv_variables(
    running: RunningAttempt, pip: PipSettings, folder: Path, own_index: str | None = None
) -> dict[str, str]:
    """Returns the variables for uv in the folder. `own_index` replaces its default index."""
    env, root = running.placement.env, running.attempt.project.root
    chosen = [own_index, *map(running.attempt.env.get, _DEFAULT_INDEX)]
    chosen.append(_default_index(_project_table(folder, env)))
    inherited = [*map(env.get, _DEFAULT_INDEX), *map(_default_index, _machine_tables(env))]
    # pip passes over a folder that is not there, and uv would fail.
    links = [link if "://" in link else root / Path(link).expanduser() for link in pip.find_links]
    links = [link for link in links if isinstance(link, str) or link.exists()]
    added: dict[str, tuple[str, Sequence[object]]] = {
        "UV_FIND_LINKS": (",", links),
        "UV_CONSTRAINT": (" ", [_address(file, root) for file in pip.constraints]),
        "UV_INSECURE_HOST": (" ", pip.trusted_hosts),
    }
    variables = {
        name: joint.join(filter(None, [env.get(name), *map(str, values)]))
        for name, (joint, values) in added.items()
        if values
    }
    variables |= _indexes(
        pip, env, next(filter(None, chosen), None), next(filter(None, inherited), None)
    )
    variables |= {"UV_DEFAULT_INDEX": own_index} if own_index else {}
    return variables | _connection(pip, env, root, running.scratch)


def _indexes(
    pip: PipSettings, env: Mapping[str, str], chosen: str | None, inherited: str | None
) -> dict[str, str]:
    """Ranks pip's indexes with the default index that the project, or else the machine, gives uv.

    uv takes a package from the first index that has it, and asks its default index last.
    """
    is_public = partial(_is_public, pip.public_index)
    own = [*env.get("UV_EXTRA_INDEX_URL", "").split(), *pip.extra_index_urls]
    is_replaced = chosen and not is_public(chosen)
    first = [url for url in own + ([] if is_replaced else [pip.index_url]) if not is_public(url)]
    public = [url for url in own if is_public(url)]
    if default := chosen or inherited:
        last = {}
        if public and not is_public(default):
            first, last = [*first, default], {"UV_DEFAULT_INDEX": public[0]}
    elif public or is_public(pip.index_url):
        last = {}
    else:
        last = {"UV_INDEX_URL": first.pop()}
    return last | ({"UV_EXTRA_INDEX_URL": " ".join(first)} if first or own else {})


def _is_public(public: str, url: str) -> bool:
    with suppress(ValueError):
        host = urlparse(url).hostname or ""
        # Older files name the same index under Python's own domain.
        return host == urlparse(public).hostname or host.endswith(".python.org")
    return False


def _address(file: str, root: Path) -> str:
    return file if "://" in file else (root / Path(file).expanduser()).as_uri()


def _connection(
    pip: PipSettings, env: Mapping[str, str], root: Path, scratch: Path
) -> dict[str, str]:
    defaults, variables = {}, {}
    if pip.client_cert:
        defaults["SSL_CLIENT_CERT"] = str(root / pip.client_cert)
    if pip.keyring_provider == "subprocess":
        defaults["UV_KEYRING_PROVIDER"] = "subprocess"
    if pip.timeout > _PIP_TIMEOUT:
        defaults["UV_HTTP_TIMEOUT"] = str(round(pip.timeout))
    if pip.proxy:
        names = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        variables = dict.fromkeys([*names, *map(str.lower, names)], pip.proxy)
    if pip.cert and (root / pip.cert).is_dir():
        variables["SSL_CERT_DIR"] = str(root / pip.cert)
    elif pip.cert and pip.cert != env.get("SSL_CERT_FILE"):
        import certifi

        # uv takes one file, in place of the authorities that it would otherwise trust.
        bundles = (root / pip.cert, root / (env.get("SSL_CERT_FILE") or certifi.where()))
        joined = scratch / "authorities.pem"
        joined.write_bytes(b"\n".join(file.read_bytes() for file in bundles if file.is_file()))
        variables["SSL_CERT_FILE"] = str(joined)
    return {name: value for name, value in defaults.items() if name not in env} | variables


def _project_table(folder: Path, env: Mapping[str, str]) -> Table:
    if named := env.get("UV_CONFIG_FILE"):
        return _table(folder / named) or {}
    for parent in () if _reads_no_files(env) else (folder, *folder.parents):
        for name in ("uv.toml", "pyproject.toml"):
            if (table := _table(parent / name)) is not None:
                return table
    return {}


def _machine_tables(env: Mapping[str, str]) -> Iterator[Table]:
    if env.get("UV_CONFIG_FILE") or _reads_no_files(env):
        return
    user = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"
    yield _table(Path(user, "uv", "uv.toml")) or {}
    system = [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    yield next(filter(None, (_table(Path(one, "uv", "uv.toml")) for one in system)), {})


def _reads_no_files(env: Mapping[str, str]) -> bool:
    return env.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on")


def _table(file: Path) -> Table | None:
    # uv itself reports a file with mistakes.
    with suppress(OSError, ValueError):
        data = tomllib.loads(file.read_text("utf-8"))
        table = nested(data, "tool", "uv") if file.name == "pyproject.toml" else data
        return table if isinstance(table, dict) else None
    return None


def _parts(table: Table) -> list[Table]:
    return [part for part in (table.get("pip"), table) if isinstance(part, dict)]


def _default_index(table: Table) -> str | None:
    listed = table.get("index")
    marked = [one for one in listed if nested(one, "default")] if isinstance(listed, list) else []
    urls = [*(one.get("url") for one in marked), *(part.get("index-url") for part in _parts(table))]
    return next((url for url in urls if isinstance(url, str)), None)
