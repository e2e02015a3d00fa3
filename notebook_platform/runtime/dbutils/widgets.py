"""Implements `dbutils.widgets`, which gives every parameter as text."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from notebook_platform.runtime.dbutils.unsupported import Utility
from notebook_platform.runtime.session import Session

_NO_DEFAULT: Any = object()


class InputWidgetNotDefined(ValueError):
    pass


class DefaultValueNotInChoicesList(ValueError):
    pass


class WidgetValues:
    """Finds each widget's value. `dbutils` and `dlcutils` share one instance."""

    def __init__(
        self,
        session: Session,
        stored_widgets: Mapping[str, str] | None = None,
        yielding: Iterable[str] = (),
        is_interactive: bool = False,
    ) -> None:
        self._session = session
        self.redeclares = is_interactive
        """In Jupyter an edited default takes effect, since there is no widget to type in."""
        self.declared: dict[str, str] = session.kept.setdefault("widgets", {})
        self.stored: dict[str, str] = session.kept.setdefault(
            "stored_widgets", dict(stored_widgets or {})
        )
        self._run_arguments: dict[str, str] = {}
        self._yielding = frozenset(yielding)
        """These system parameters do not outrank the default of a widget of their name."""

    def own(self) -> dict[str, str]:
        """Returns the widgets and parameters, without system parameters that no widget names."""
        values = {**self.stored, **self.declared}
        system = self._session.system_parameters
        values.update(
            {name: system[name] for name in values.keys() & system.keys() - self._yielding}
        )
        return {**values, **self._session.parameters, **self._run_arguments}

    def visible(self) -> dict[str, str]:
        return {**self._session.system_parameters, **self.own()}

    @contextmanager
    def included(self, arguments: Mapping[str, str], stored: Mapping[str, str]) -> Iterator[None]:
        """Applies a `%run`'s arguments. Afterwards they outrank defaults, but no parameter."""
        for name, default in stored.items():
            self.stored.setdefault(name, default)
        outer = self._run_arguments
        self._run_arguments = {**outer, **arguments}
        try:
            yield
        finally:
            self._run_arguments = outer
            self.declared.update(arguments)


class BaseWidgets(Utility):
    def __init__(self, values: WidgetValues) -> None:
        self._values = values

    def text(self, name: str, defaultValue: Any = "", label: str | None = None) -> None:
        """Declares a widget. A parameter of that name outranks the default."""
        if not isinstance(name, str) or not name:
            raise TypeError(f"A widget's name must be text, not {name!r}.")
        text = "" if defaultValue is None else str(defaultValue)
        # As on Databricks, a widget that exists keeps its value.
        if self._values.redeclares or name not in self._values.declared:
            self._values.declared[name] = text

    def combobox(
        self, name: str, defaultValue: Any, choices: Iterable[Any] = (), label: str | None = None
    ) -> None:
        """Declares a widget whose choices are only suggestions."""
        self.text(name, defaultValue)

    def multiselect(
        self, name: str, defaultValue: Any, choices: Iterable[Any], label: str | None = None
    ) -> None:
        """Declares a widget whose value is its selected choices, joined by commas."""
        listed = [str(choice) for choice in choices]
        is_many = isinstance(defaultValue, list | tuple)
        text = ",".join(map(str, defaultValue)) if is_many else str(defaultValue)
        for selected in [text] if text in listed else text.split(","):
            _require_choice(name, selected, listed)
        self.text(name, text)

    def get(self, name: str) -> str:
        """Returns the value of a widget or a parameter, always as text."""
        values = self._values.visible()
        if name in values:
            return values[name]
        near = get_close_matches(str(name), values, n=1)
        remedy = "Pass it as a parameter, or declare it with widgets.text."
        hint = f'Did you mean "{near[0]}"?' if near else remedy
        raise InputWidgetNotDefined(f"No input widget named {name} is defined. {hint}")

    def getArgument(self, name: str, defaultValue: Any = _NO_DEFAULT) -> Any:
        """Returns the value of a widget or a parameter, or `defaultValue` if there is none."""
        if defaultValue is _NO_DEFAULT:
            return self.get(name)
        return self._values.visible().get(name, defaultValue)

    def getAll(self) -> dict[str, str]:
        """Returns every widget and parameter by name."""
        return self._values.own()

    def visible(self) -> dict[str, str]:
        """Returns every widget, parameter and system parameter by name."""
        return self._values.visible()

    def remove(self, name: str) -> None:
        """Forgets a declaration. A parameter of that name stays."""
        self._values.declared.pop(name, None)
        self._values.stored.pop(name, None)

    def removeAll(self) -> None:
        """Forgets every declaration. The parameters stay."""
        self._values.declared.clear()
        self._values.stored.clear()


class Widgets(BaseWidgets):
    _name = "dbutils.widgets"

    def dropdown(
        self, name: str, defaultValue: Any, choices: Iterable[Any], label: str | None = None
    ) -> None:
        """Declares a widget whose default must be one of the choices."""
        _require_choice(name, str(defaultValue), [str(choice) for choice in choices])
        self.text(name, defaultValue)


class DlcWidgets(BaseWidgets):
    _name = "dlcutils.widgets"

    def text(
        self, name: str, defaultValue: Any = "", label: str | None = None, *, default: Any = None
    ) -> None:
        """Declares a widget. A parameter of that name outranks the default."""
        super().text(name, defaultValue if default is None else default)

    def dropdown(
        self, name: str, choices: Any, default: Any = None, label: str | None = None
    ) -> None:
        """Declares a widget whose default, else the first choice, must be one of the choices."""
        # A notebook that was moved from Databricks has these two the other way round.
        if isinstance(choices, str) and isinstance(default, list | tuple):
            choices, default = default, choices
        listed = [str(choice) for choice in choices]
        text = next(iter(listed), "") if default is None else str(default)
        _require_choice(name, text, listed)
        self.text(name, text)


def _require_choice(name: str, default: str, choices: list[str]) -> None:
    if default not in choices:
        raise DefaultValueNotInChoicesList(
            f"The default {default!r} of the widget {name} is not among {choices[:20]}."
        )
