"""Implements `dbutils` and `dlcutils`, with their vendors' names and signatures."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn

from notebook_platform.runtime.dbutils.files import DlcFiles, Files
from notebook_platform.runtime.dbutils.notebook_context import Context, EntryPoint
from notebook_platform.runtime.dbutils.unsupported import Utility
from notebook_platform.runtime.dbutils.widgets import DlcWidgets, Widgets, WidgetValues
from notebook_platform.runtime.session import HostError, Session


class _SessionUtility(Utility):
    def __init__(self, session: Session) -> None:
        self._session = session


class TaskValues(_SessionUtility):
    _name = "dbutils.jobs.taskValues"

    def set(self, key: str, value: Any) -> None:
        """Gives downstream tasks a JSON value of up to 100 KiB."""
        self._session.set_value(key, value)

    def get(self, taskKey: str, key: str, default: Any = None, debugValue: Any = None) -> Any:
        """Returns a value that an upstream task set, or `debugValue` outside a workflow."""
        if self._session.alone:
            if debugValue is None:
                raise TypeError(
                    "Must pass debugValue when calling get outside of a job context: this "
                    f'notebook runs alone, so no task "{taskKey}" has set "{key}".'
                )
            return debugValue
        try:
            values = self._session.call("values_of", taskKey, key)
        except HostError as error:
            raise ValueError(str(error)) from None
        if key in values:
            return values[key]
        if default is not None:
            return default
        near = get_close_matches(str(key), values, n=1)
        hint = f'Did you mean "{near[0]}"?' if near else "Set it there, or pass a default."
        raise ValueError(f'No task values with key "{key}" were found in "{taskKey}". {hint}')


class DlcTaskValues(Utility):
    _name = "dlcutils.jobs.taskValues"

    def __init__(self, session: Session) -> None:
        self._values = TaskValues(session)
        self.set = self._values.set

    def get(self, taskKey: str, key: str, debugValue: Any = None, *, default: Any = None) -> Any:
        """Returns a value that an upstream task set, or `debugValue` outside a workflow."""
        return self._values.get(taskKey, key, default, debugValue)


class Jobs(Utility):
    def __init__(self, name: str, values: TaskValues | DlcTaskValues) -> None:
        self._name = name
        self.taskValues = values


class Notebooks(Utility):
    _name = "dbutils.notebook"

    def __init__(self, session: Session, widgets: WidgetValues) -> None:
        self._session = session
        self.entry_point = EntryPoint(session, widgets.own)

    def run(
        self, path: str, timeout_seconds: float = 0, arguments: Mapping[str, Any] | None = None
    ) -> str | None:
        """Runs a notebook in a kernel of its own, and returns its exit value. 0 is no timeout."""
        if not isinstance(timeout_seconds, int | float) or timeout_seconds < 0:
            raise ValueError(
                f"The timeout of notebook.run is {timeout_seconds!r}. Give seconds, or 0 for none."
            )
        texts = {str(name): str(value) for name, value in (arguments or {}).items()}
        return self._session.run_notebook(str(path), self._session.path, timeout_seconds, texts)

    def exit(self, value: Any = None) -> NoReturn:
        """Ends the notebook as a success, with a value as text."""
        self._session.succeed(None if value is None else str(value))

    def getContext(self) -> Context:
        """Returns the notebook's context, which has its path and its run."""
        return Context(self._session)


class DlcNotebooks(Utility):
    _name = "dlcutils.notebook"

    def __init__(self, notebooks: Notebooks) -> None:
        self._notebooks = notebooks
        self.exit = notebooks.exit

    def run(
        self, path: str, timeout: float = 0, parameters: Mapping[str, Any] | None = None
    ) -> str | None:
        """Runs a notebook in a kernel of its own, and returns its exit value. 0 is no timeout."""
        return self._notebooks.run(path, timeout, parameters)


class SecretMetadata(NamedTuple):
    key: str


class SecretScope(NamedTuple):
    name: str

    def getName(self) -> str:
        return self.name


class Secrets(_SessionUtility):
    _name = "dbutils.secrets"

    def get(self, scope: str, key: str) -> str:
        """Returns a secret from platform.yaml, which shows as [REDACTED] in all output."""
        return str(self._session.call("secret", scope, key))

    def getBytes(self, scope: str, key: str) -> bytes:
        """Returns a secret from platform.yaml as UTF-8 bytes."""
        return self.get(scope, key).encode()

    def listScopes(self) -> list[SecretScope]:
        """Returns the scopes that the task may read."""
        return [SecretScope(name) for name in self._session.call("secret_names")]

    def list(self, scope: str) -> list[SecretMetadata]:
        """Returns the keys of a scope."""
        names = self._session.call("secret_names")
        if scope not in names:
            known = ", ".join(names) or "none"
            raise ValueError(f'This task has no secret scope "{scope}". Its scopes: {known}.')
        return [SecretMetadata(key) for key in names[scope]]


class DlcSecrets(_SessionUtility):
    _name = "dlcutils.secrets"

    def get(self, secretName: str, secretVersion: str | None = None, region: Any = None) -> str:
        """Returns the key `secretVersion` of the scope `secretName`. The region is not used."""
        if secretVersion is None:
            versions = [found.key for found in Secrets(self._session).list(secretName)]
            if len(versions) != 1:
                raise ValueError(f'Name a version of the secret "{secretName}": {versions}.')
            secretVersion = versions[0]
        return Secrets(self._session).get(secretName, secretVersion)


class Connections(_SessionUtility):
    _name = "dbutils.connections"

    def get(self, name: str) -> str:
        """Returns the SQLAlchemy URL of a connection in platform.yaml, with its password."""
        return str(self._session.call("connection", name))

    def list(self) -> Sequence[str]:
        """Returns the names of the connections that the task may use."""
        return [*self._session.call("connection_names")]


class Library(_SessionUtility):
    _name = "dbutils.library"
    _remedies = dict.fromkeys(
        ("install", "installPyPI", "updateCondaEnv"), "Use %pip install, or requirements:."
    )

    def restartPython(self) -> None:
        """Runs the cells after this one in a new Python. Widgets and parameters stay."""
        self._session.restart_python()


class DbUtils(Utility):
    _name = "dbutils"

    def __init__(self, session: Session, widgets: WidgetValues) -> None:
        self.widgets = Widgets(widgets)
        self.jobs = Jobs("dbutils.jobs", TaskValues(session))
        self.notebook = Notebooks(session, widgets)
        self.entry_point = self.notebook.entry_point
        self.fs = Files(session.storage)
        self.secrets = Secrets(session)
        self.connections = Connections(session)
        self.library = Library(session)


class DlcUtils(Utility):
    _name = "dlcutils"

    def __init__(self, session: Session, widgets: WidgetValues) -> None:
        self.widgets = DlcWidgets(widgets)
        self.jobs = Jobs("dlcutils.jobs", DlcTaskValues(session))
        self.notebook = DlcNotebooks(Notebooks(session, widgets))
        self.fs = DlcFiles(session.storage)
        self.secrets = DlcSecrets(session)
