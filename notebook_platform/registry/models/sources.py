"""The models of code paths, Git connections and accounts."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from notebook_platform.registry.models.base import Abbreviated, Duration, Many, Model, Name
from notebook_platform.registry.models.secrets import Secret, secret_for

# What git-check-ref-format refuses, and what git would read as an option or a refspec.
_BAD_REF = re.compile(r"^$|^[-+/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")


def check_git_ref(text: str) -> str:
    if _BAD_REF.search(text):
        raise ValueError(
            f'"{text}" cannot be a Git branch, tag or commit. Write one like main, v1.2 or 4f2a9c1.'
        )
    return text


def _path(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f]", text):
        raise ValueError("A path is one line of text. Write it like notebooks/load.ipynb.")
    return text


def _url(text: str) -> str:
    if not text.strip() or text.strip().startswith("-") or re.search(r"[\x00-\x1f]", text.strip()):
        raise ValueError("This is not a Git URL. Write it like https://example.com/team/repo.git.")
    return text.strip()


GitRef = Annotated[str, AfterValidator(check_git_ref)]
_Path = Annotated[str, AfterValidator(_path)]


class CodePath(Abbreviated):
    """A file in the project or in a Git repository. Bare text is short for `{path: text}`."""

    bare_key = "path"

    path: _Path
    """From the root of the project, or of the repository. A notebook's extension is optional."""
    git: Name | None = None
    """The connection under `git` in platform.yaml whose repository holds the file."""
    ref: GitRef | None = None
    """The branch, tag or commit. By default, the connection's branch."""

    @model_validator(mode="after")
    def _ref_needs_git(self) -> Self:
        if self.ref and not self.git:
            raise ValueError("ref: applies only to a file in Git. Add git: with the connection.")
        return self

    def __str__(self) -> str:
        if self.git is None:
            return str(self.path)
        return f"{self.git}{f'@{self.ref}' if self.ref else ''}:{self.path}"


class RayScript(CodePath):
    """The entry script of a Ray job. Bare text is short for `{path: text}`."""

    files: Many[_Path] = ()
    """Further files, folders or patterns to send to a cluster, from the same root as `path`."""


class GitConnection(Model):
    """A Git repository that holds notebooks."""

    url: Annotated[str, AfterValidator(_url)] = Field(repr=False)
    """Any URL that git takes. A relative path starts at the project's root."""
    branch: GitRef | None = None
    """The branch for tasks that give no `ref`. By default, the repository's default branch."""
    timeout: Duration = Field(default=600, gt=0)
    """The limit on one fetch."""


class GitCredential(Model):
    """How an account signs in to one Git connection."""

    token: Secret | None = None
    """An access token or a password, for an HTTP or HTTPS URL."""
    username: str = "x-access-token"
    """The user name that goes with the token."""
    ssh_key: str | None = None
    """The file of a private key that has no passphrase, absolute or relative to the project."""
    known_hosts: str | None = None
    """The file of trusted SSH host keys. By default, that of the user who runs the process."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.token is None) == (self.ssh_key is None):
            raise ValueError("A Git credential is a token or a key. Give token: or ssh_key:.")
        return self


class Account(Model):
    """An identity for `run_as`. A limit that is left out allows all; an empty one, nothing."""

    git: dict[Name, Annotated[GitCredential, secret_for("token", GitCredential)]] = {}
    """Credentials by Git connection. `{env: NAME}` is short for `{token: {env: NAME}}`."""
    paths: Many[_Path] | None = None
    """The files, folders and patterns that it may run. `connection:path` names those in Git."""
    secret_scopes: Many[Name] | None = None
    """The scopes under `secrets` that it may read."""
    connections: Many[Name] | None = None
    """The database connections that it may use."""
    compute: Many[Name] | None = None
    """The compute resources that it may use."""
    service_account: str | None = None
    """The Kubernetes service account of its pods."""

    @model_validator(mode="before")
    @classmethod
    def _empty_limit_allows_nothing(cls, data: Any) -> Any:
        # Commenting out the last item of a limit must not lift the limit.
        if not isinstance(data, dict):
            return {} if data is None else data
        limits = ("paths", "secret_scopes", "connections", "compute")
        return {key: [] if key in limits and item is None else item for key, item in data.items()}
