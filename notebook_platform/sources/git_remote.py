"""Builds git's environment for a remote, keeping credentials out of URLs and arguments."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

_HTTP = re.compile(r"(https?://)(?:([^/]*)@)?([^/]*)(.*)", re.IGNORECASE)
# printf is built into the shell, so no process gets the token as an argument.
_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$NBP_GIT_USERNAME" "$NBP_GIT_TOKEN"; }; f'
)
_SHORTEST_TOKEN = 16
_SETTINGS = {
    # Nothing may outlive the fetch.
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "core.fsmonitor": "false",
    "advice.detachedHead": "false",
    # Give up on a server that accepts the connection and then says nothing.
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
# Set inside a Git hook, these would point every command at the hook's repository.
_REPOSITORY_VARIABLES = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)")
_TRACE_VARIABLES = re.compile(r"GIT_(TRACE|CURL_VERBOSE|PYTHON_TRACE).*")
_IDENTITY_VARIABLES = re.compile(r"GIT_(CONFIG|ASKPASS|SSH).*|SSH_.*|XDG_CONFIG_HOME|NETRC")


def _is_path(url: str) -> bool:
    return ":" not in url.partition("/")[0]


def is_local(url: str) -> bool:
    return _is_path(url) or url.startswith("file://")


@dataclass(frozen=True)
class Remote:
    url: str
    """The URL without credentials, which may be shown and stored."""
    username: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    ssh_key: str | None = None
    known_hosts: str | None = None
    isolated: bool = False
    """Whether to ignore the Git and SSH settings of the user who runs the process."""

    @classmethod
    def parse(cls, url: str, root: Path) -> "Remote":
        """Separates an HTTP URL from its credentials, and makes a local path absolute."""
        if match := _HTTP.fullmatch(url):
            scheme, userinfo, host, path = match.groups("")
            username, has_token, token = map(unquote, userinfo.partition(":"))
            return cls(scheme + host + path, username or None, token if has_token else None)
        return cls(os.path.normpath(root / Path(url).expanduser()) if _is_path(url) else url)

    def environment(self, inherited: dict[str, str]) -> dict[str, str]:
        """Returns the whole environment for git, with this remote's credentials."""
        unwanted = [_REPOSITORY_VARIABLES, _TRACE_VARIABLES]
        unwanted += [_IDENTITY_VARIABLES] if self.isolated else []
        env = {
            name: value
            for name, value in inherited.items()
            if not any(pattern.fullmatch(name) for pattern in unwanted)
        }
        env |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LC_ALL": "C"}
        settings = list(_SETTINGS.items())
        if self.isolated:
            # The home folder holds .gitconfig, .git-credentials and .netrc.
            env["HOME"] = "/nonexistent"
            ssh = ["ssh", "-F", os.devnull, "-i", self.ssh_key or os.devnull]
            options = ["IdentitiesOnly=yes", "IdentityAgent=none", "BatchMode=yes"]
            options += [f'UserKnownHostsFile="{self.known_hosts}"'] if self.known_hosts else []
            env["GIT_SSH_COMMAND"] = shlex.join([*ssh, *(f"-o{option}" for option in options)])
        if self.isolated or self.token is not None:
            # An empty value drops the helpers before it, which would also store the token.
            settings.append(("credential.helper", ""))
        if match := _HTTP.fullmatch(self.url):
            # Offered to this server alone, and not to one that a submodule or a redirect names.
            scope = f"credential.{match[1]}{match[3]}"
            if self.token is not None:
                env |= {"NBP_GIT_USERNAME": self.username or "", "NBP_GIT_TOKEN": self.token}
                settings.append((f"{scope}.helper", _CREDENTIAL_HELPER))
            elif self.username:
                # Some hosts take a token as the user name. The user's own helpers come first.
                env |= {"NBP_GIT_USERNAME": self.username, "NBP_GIT_TOKEN": ""}
                settings.append((f"{scope}.username", self.username))
                settings.append((f"{scope}.helper", _CREDENTIAL_HELPER))
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for index, (name, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
        return env | {"GIT_CONFIG_COUNT": str(first + len(settings))}

    def redact(self, text: str) -> str:
        name_is_token = len(self.username or "") >= _SHORTEST_TOKEN
        if secret := self.token or (self.username if name_is_token else None):
            for form in (secret, quote(secret, safe="")):
                text = text.replace(form, "[REDACTED]")
        return text
