"""Gives a notebook its parameters, as variables in an injected cell."""

import builtins
import copy
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.formats.cells import (
    INJECTED_TAG,
    Notebook,
    cell_number,
    code_text,
    language_of,
    parameter_cells,
)
from notebook_platform.notebooks.parameters.conversion import DoubtfulNumber, variable_value
from notebook_platform.notebooks.parameters.defaults import declared_defaults
from notebook_platform.notebooks.parameters.following import PythonFollower
from notebook_platform.notebooks.parameters.foreign_following import ForeignFollower
from notebook_platform.notebooks.parameters.languages import LANGUAGES, python_imports
from notebook_platform.notebooks.parameters.overwrites import overwrites
from notebook_platform.notebooks.parameters.placement import (
    defined_early,
    injection_points,
    is_read,
    not_injected,
)
from notebook_platform.notebooks.parameters.system_names import COMMON_NAMES
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.values import NONE_WORDS, Argument

if TYPE_CHECKING:
    from nbformat import NotebookNode

_RESERVED = frozenset(
    {*dir(builtins), "exit", "quit", "help", "In", "Out", "get_ipython", "__builtins__"}
    | {"dbutils", "dlcutils", "display", "displayHTML", "getArgument"}
    | {"spark", "sc", "sqlContext", "_sqldf"}
)


def _finding(name: str, code: str, message: str, hint: str, is_fatal: bool = True) -> Finding:
    severity = Severity.ERROR if is_fatal else Severity.WARNING
    return Finding(("parameters", name), code, message, hint, severity)


class Binding:
    """Checks the values that one notebook is to get, and writes the code that sets them."""

    def __init__(
        self,
        notebook: Notebook,
        parameters: Mapping[str, Argument],
        system_parameters: Mapping[str, str | None],
        label: str,
        asked_for: Collection[str] = (),
        is_used: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """A system parameter is `None` where only a run knows its value.

        `is_used` says whether a parameter that every task gets takes effect in any of them.
        """
        self._is_used = is_used
        self._notebook = notebook
        self._label = label
        self._language = language_of(notebook)
        self._declared = {default.name: default for default in declared_defaults(notebook)}
        self._parameters = parameters = {
            name: one
            for name, one in parameters.items()
            if not one.is_offered or name in self._declared
        }
        self._paths = system_parameters.keys() - COMMON_NAMES
        self._asked_for = self._paths | (set(asked_for) - parameters.keys())
        self._arguments = dict(parameters)
        for name, text in system_parameters.items():
            self._arguments.setdefault(name, Argument(text or "", text))
        self._taken = _RESERVED | defined_early(notebook) if self._language == "python" else ()

    def findings(self, restored: Collection[str] = ()) -> Iterator[Finding]:
        """Yields each reason why a parameter would not take effect as given.

        `restored` are the names that a caller of `%run` sets again afterwards.
        """
        yield from self._clashes()
        yield from self._unwritable()
        yield from self._wrong_types()
        yield from self._overwritten(restored)
        yield from self._stale_defaults()

    def require(self, on_notice: Callable[[str], None], restored: Collection[str] = ()) -> None:
        """Raises `TaskError` for the errors, and passes each warning to `on_notice`."""
        findings = list(self.findings(restored))
        if fatal := [str(finding) for finding in findings if finding.severity is Severity.ERROR]:
            raise TaskError(ErrorCode.INVALID_PARAMETER, " ".join(fatal))
        for finding in findings:
            on_notice(str(finding))

    def injections(self, *, only_declared: bool = False) -> dict[int, str]:
        """Returns the code to run after each cell, by its number. 0 stands for the start."""
        return {cell: self._source(names) for cell, names in self._placed(only_declared).items()}

    def tagged_sources(self, *, only_declared: bool = False) -> dict[int, str]:
        """Returns the code of tagged cells, in which computed defaults follow the parameters."""
        write = self._statements if self._language == "python" else self._literals
        return {cell: one.source(write) for cell, one in self._followers(only_declared).items()}

    def _placed(self, only_declared: bool) -> dict[int, list[str]]:
        if self._language not in LANGUAGES:
            return {}
        unasked = {name for name in self._arguments if not self._is_given_or_meant(name)}
        left_out = not_injected(self._notebook, unasked)
        names = [name for name in self._arguments if name not in left_out]
        names = [name for name in names if name in self._declared or not only_declared]
        return injection_points(self._notebook, names)

    def _followers(self, only_declared: bool) -> dict[int, PythonFollower | ForeignFollower]:
        if not parameter_cells(self._notebook):
            return {}
        kind = PythonFollower if self._language == "python" else ForeignFollower
        return {
            cell: kind(self._notebook, cell, list(filter(self._can_set, names)))
            for cell, names in self._placed(only_declared).items()
        }

    def restored_after(self, target: str) -> set[str]:
        """Returns the names that an injection or a widget sets again after a `%run`."""
        usage = api_usage(self._notebook)
        cells = [found.cell for found in usage.inclusions if found.target == target]
        if not cells:
            return set()
        reads = {read.name for read in usage.widget_reads if read.cell > max(cells)}
        placed = injection_points(self._notebook, self._arguments)
        injected = {name for cell in placed if cell >= max(cells) for name in placed[cell]}
        return {name for name in self._arguments if name in injected or reads & {name, None}}

    def _source(self, names: list[str]) -> str:
        return "\n".join(
            [f"{LANGUAGES[self._language].comment} Parameters", *self._statements(names)]
        )

    def _statements(self, names: list[str]) -> list[str]:
        language = LANGUAGES[self._language]
        imports, lines = set[str](), []
        for name in names:
            argument = self._arguments[name]
            if not self._is_variable(name):
                lines.append(f"{language.comment} {name!a} cannot be a variable here.")
                if self._language == "python":
                    lines[-1] += " Read it with dbutils.widgets.get."
            elif not self._can_set(name):
                lines.append(f"{language.comment} {name!a} is a secret, and is left out.")
            elif argument.secret:
                lines.append(f"{name} = dbutils.secrets.get{tuple(argument.secret)!r}")
            else:
                lines.append(language.assignment.format(name, *self._literals([name])))
                if self._language == "python":
                    imports.update(python_imports(self._value(name)))
        return [*sorted(imports), *lines]

    def _literals(self, names: list[str]) -> list[str]:
        return [LANGUAGES[self._language].literal(self._value(name)) for name in names]

    def _value(self, name: str) -> Any:
        return variable_value(self._arguments[name], self._declared.get(name), is_read=False)

    def _can_set(self, name: str) -> bool:
        is_left_out = self._arguments[name].secret and self._language != "python"
        return self._is_variable(name) and not is_left_out

    def _is_variable(self, name: str) -> bool:
        if self._language not in LANGUAGES or not LANGUAGES[self._language].is_name(name):
            return False
        return name in self._declared or unicodedata.normalize("NFKC", name) not in self._taken

    def _is_meant(self, name: str) -> bool:
        """Returns whether the value is for this notebook, rather than for every task."""
        return self._arguments[name].own or name in self._declared or name in self._asked_for

    def _is_given_or_meant(self, name: str) -> bool:
        return name in self._parameters or self._is_meant(name)

    def _clashes(self) -> Iterator[Finding]:
        for name in sorted(self._paths & self._parameters.keys()):
            message = f'The parameter "{name}" has the name of a system parameter of {self._label}.'
            yield _finding(name, "reserved-parameter", message, "Give the parameter another name.")

    def _unwritable(self) -> Iterator[Finding]:
        # Languages other than Python have no widgets and no secrets to fall back on.
        if self._language == "python":
            return
        for name, argument in self._arguments.items():
            is_needed = argument.own or name in {*self._declared, *self._paths}
            if is_needed and (argument.secret or not self._is_variable(name)):
                message = f'{self._label} is in {self._language}, and cannot get "{name}"'
                cause = "as a secret" if argument.secret else "as a variable"
                hint = "Pass it in the task's env: instead."
                yield _finding(name, "unsupported-parameter", f"{message} {cause}.", hint)

    def _wrong_types(self) -> Iterator[Finding]:
        for name, argument in self._arguments.items():
            if argument.secret or not self._is_variable(name):
                continue
            default = self._declared.get(name)
            try:
                value = variable_value(argument, default)
            except DoubtfulNumber as error:
                if default or is_read(self._notebook, name):
                    message = f'In the parameter "{name}" of {self._label}, {error}.'
                    hint = (
                        "Put it in quotes if it is text, write that number if it is one, or give "
                        'it a default of the right type in the cell tagged "parameters".'
                    )
                    yield _finding(name, "ambiguous-value", message, hint)
            except ValueError as error:
                message = (
                    f'The parameter "{name}" takes its type from its default in cell '
                    f"{default and default.cell} of {self._label}, and {error}."
                )
                hint = "Change the value, or that default."
                if argument.text in NONE_WORDS and self._language == "python":
                    hint = 'To allow None, add "| None" to its annotation there.'
                yield _finding(name, "wrong-type", message, hint)
            else:
                yield from self._rounded(name, value)

    def _rounded(self, name: str, value: Any) -> Iterator[Finding]:
        number = LANGUAGES[self._language].too_long(value)
        if number is not None and (name in self._declared or is_read(self._notebook, name)):
            message = (
                f'{self._label} is in {self._language}, which cannot hold {number} of "{name}".'
            )
            yield _finding(
                name, "wrong-type", message, "Pass it as text, to a default that is text."
            )

    def _overwritten(self, restored: Collection[str]) -> Iterator[Finding]:
        names = set(filter(self._is_given_or_meant, self._arguments))
        # `location` only repeats the first output's own variable, and is a common word.
        if "location" not in self._declared and self._names_its_outputs():
            names.discard("location")
        for name, cell in overwrites(self._notebook, names.difference(restored)).items():
            message = (
                f'Cell {cell} of {self._label} overwrites the parameter "{name}" with a literal.'
            )
            hint = (
                f"Remove that assignment: cell {self._declared[name].cell} holds the default."
                if name in self._declared
                else f'Tag cell {cell} "parameters", so that the literal is only a default, '
                "or rename the variable."
            )
            is_fatal = self._is_meant(name) or not self._is_used(name)
            yield _finding(name, "overwritten-parameter", message, hint, is_fatal)

    def _names_its_outputs(self) -> bool:
        code = code_text(self._notebook)
        outputs = [name for name in self._paths if name.startswith("location_")]
        return bool(outputs) and all(name in code for name in outputs)

    def _stale_defaults(self) -> Iterator[Finding]:
        for cell, follower in self._followers(only_declared=False).items():
            for name in sorted(follower.unsure):
                message = (
                    f'Cell {cell} of {self._label} may compute with the default of "{name}", '
                    "where the parameter cannot be set in time."
                )
                hint = f'Give "{name}" one plain assignment, or move its uses to a later cell.'
                yield _finding(name, "stale-default", message, hint)


def bind(
    notebook: "NotebookNode",
    parameters: Mapping[str, Argument],
    system_parameters: Mapping[str, str],
    label: str,
    on_notice: Callable[[str], None] = lambda message: None,
    asked_for: Collection[str] = (),
    is_used: Callable[[str], bool] = lambda name: True,
) -> "NotebookNode":
    """Returns a copy of a normalized notebook with its injected cells. Raises `TaskError`."""
    binding = Binding(notebook, parameters, system_parameters, label, asked_for, is_used)
    binding.require(on_notice)
    bound = copy.deepcopy(notebook)
    tagged = binding.tagged_sources()
    for cell in bound["cells"]:
        cell["source"] = tagged.get(cell_number(cell) or 0, cell["source"])
    bound["cells"] = with_injections(bound["cells"], binding.injections())
    return bound


def with_injections(cells: list[Any], injections: Mapping[int, str]) -> list[Any]:
    from nbformat.v4 import new_code_cell

    def injected(after: int) -> list[Any]:
        if after not in injections:
            return []
        identity = f"nbp-parameters-{after}"
        return [new_code_cell(injections[after], id=identity, metadata={"tags": [INJECTED_TAG]})]

    result = injected(0)
    for cell in cells:
        if number := cell_number(cell):
            result += [cell, *injected(number)]
    return result
