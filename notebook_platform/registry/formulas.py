"""Computes parameters from formulas such as `minusDays(current_date(), 7)`."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.registry.functions import FUNCTIONS
from notebook_platform.registry.functions.base import describe, number
from notebook_platform.registry.models.parameters import Parameter
from notebook_platform.registry.values import Argument, ValueType, type_of, typed_argument

MAX_LENGTH = 1000
MAX_TEXT = 100_000
MAX_CHAIN = 20
_CONSTANTS = {"true": True, "false": False}
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: (
        base**power if abs(power) <= 1024 and isinstance(power, int) else math.pow(base, power)
    ),
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class FormulaError(TaskError):
    """A formula cannot be read or computed."""

    def __init__(self, parameter: str, cause: str, hint: str, offset: int = 0) -> None:
        self.parameter, self.cause, self.hint, self.offset = parameter, cause, hint, offset
        message = f'The formula of the parameter "{parameter}" fails. {cause} {hint}'
        super().__init__(ErrorCode.INVALID_PARAMETER, message)


class Formula:
    """A parsed formula. Only the syntax that `_value` names is ever computed."""

    def __init__(self, parameter: str, text: str) -> None:
        self.parameter = parameter
        self._indent = len(text) - len(text.lstrip())
        self._text = text.strip().replace("\n", " ").replace("\N{NO-BREAK SPACE}", " ")
        self.uses: dict[str, int] = {}
        """The parameters that the formula reads, each with its offset in the text."""
        if len(self._text) > MAX_LENGTH:
            cause = f"It is longer than {MAX_LENGTH:,} characters."
            raise FormulaError(parameter, cause, "Split it over several parameters.")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(self._text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            offset = self._indent + max((getattr(error, "offset", 0) or len(self._text)) - 1, 0)
            cause = f"It cannot be read: {getattr(error, 'msg', 'it is nested too deeply')}."
            hint = "Write it like minusDays(current_date(), 7), with text in straight quotes."
            raise FormulaError(parameter, cause, hint, offset) from None
        self._check(self._tree, 0)

    def _offset(self, node: ast.expr) -> int:
        return self._indent + len(self._text.encode()[: node.col_offset].decode())

    def _error(self, node: ast.expr, cause: str, hint: str) -> FormulaError:
        return FormulaError(self.parameter, cause, hint, self._offset(node))

    def _check(self, node: ast.expr, depth: int) -> None:
        """Refuses unknown syntax and functions, also in a branch that today's run would skip."""
        inner: list[ast.expr] = []
        match node:
            case _ if depth > 30:
                raise self._error(node, "It is nested too deeply.", "Use another parameter.")
            case ast.Constant(str() | int() | float()):
                pass
            case ast.Name(name) | ast.Call(ast.Name("param"), [ast.Constant(str(name))], []):
                if name not in _CONSTANTS:
                    self.uses.setdefault(name, self._offset(node))
            case ast.Call(ast.Name(name), inner, []):
                if name not in FUNCTIONS:
                    hint = f"{suggest(name, FUNCTIONS)} `nbp functions` lists them all."
                    raise self._error(node, f'"{name}" is not a function.', hint)
                if not FUNCTIONS[name].takes(len(inner)):
                    count = f"{len(inner)} argument{'s' * (len(inner) != 1)}"
                    cause = f"{FUNCTIONS[name].signature} does not take {count}."
                    raise self._error(node, cause, f"For example: {FUNCTIONS[name].example}")
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                inner = [left, right]
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Not(), operand):
                inner = [operand]
            case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
                inner = [left, right]
            case ast.BoolOp(_, inner):
                pass
            case ast.IfExp(test, body, otherwise):
                inner = [test, body, otherwise]
            case _:
                cause = f"A formula cannot hold {ast.get_source_segment(self._text, node)}."
                hint = (
                    "Use numbers, quoted text, parameters, functions, arithmetic and comparisons."
                )
                raise self._error(node, cause, hint)
        for child in inner:
            self._check(child, depth + 1)

    def compute(self, values: Mapping[str, Any], moment: datetime) -> Any:
        return self._checked_value(self._tree, {**values, **_CONSTANTS}, moment)

    def _checked_value(self, node: ast.expr, values: Mapping[str, Any], moment: datetime) -> Any:
        try:
            value = self._value(node, values, moment)
            if isinstance(value, int | float) and not math.isfinite(value):
                raise OverflowError
            if isinstance(value, str) and len(value) > MAX_TEXT:
                raise OverflowError
        except ZeroDivisionError:
            cause = "it divides by zero"
        except ArithmeticError:
            cause = "the result is out of range"
        except (ValueError, TypeError) as error:
            cause = str(error)
        else:
            return value
        text = ast.get_source_segment(self._text, node)
        raise self._error(node, f"In {text}, {cause}.", "`nbp functions` shows examples.")

    def _value(self, node: ast.expr, values: Mapping[str, Any], moment: datetime) -> Any:
        def value_of(inner: ast.expr) -> Any:
            return self._checked_value(inner, values, moment)

        def truth_of(inner: ast.expr) -> bool:
            if not isinstance(found := value_of(inner), bool):
                raise ValueError(f"it takes true or false, not {describe(found)}")
            return found

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) | ast.Call(ast.Name("param"), [ast.Constant(str(name))]):
                return values[name]
            case ast.Call(ast.Name(name), arguments):
                return FUNCTIONS[name].compute(moment, *map(value_of, arguments))
            case ast.BinOp(left, sign, right):
                return _arithmetic(sign, value_of(left), value_of(right))
            case ast.UnaryOp(ast.Not(), operand):
                return not truth_of(operand)
            case ast.UnaryOp(unary, operand):
                return number(value_of(operand)) * (-1 if isinstance(unary, ast.USub) else 1)
            case ast.Compare(left, [comparison], [right]):
                return _compare(comparison, value_of(left), value_of(right))
            case ast.BoolOp(joiner, operands):
                return (all if isinstance(joiner, ast.And) else any)(map(truth_of, operands))
            case ast.IfExp(test, body, otherwise):
                return value_of(body if truth_of(test) else otherwise)
        raise AssertionError(node)


def _arithmetic(sign: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(sign, ast.Add) and isinstance(left, str) and isinstance(right, str):
        return left + right
    if isinstance(left, date) or isinstance(right, date):
        raise ValueError("a date takes plusDays(), minusDays() or daysBetween(), not arithmetic")
    return _ARITHMETIC[type(sign)](number(left), number(right))


def _compare(sign: ast.cmpop, left: Any, right: Any) -> Any:
    kinds = {type_of(left), type_of(right)}
    # Python would call a date and its text unequal, and the formula would quietly go wrong.
    if len(kinds) > 1 and kinds != {ValueType.INTEGER, ValueType.DOUBLE}:
        raise ValueError(f"it compares {describe(left)} with {describe(right)}")
    return _COMPARISONS[type(sign)](left, right)


def _as_argument(name: str, parameter: Parameter, value: Any, moment: datetime) -> Argument:
    kind = parameter.type if "type" in parameter.model_fields_set else type_of(value)
    if kind is ValueType.DATE and isinstance(value, datetime):
        value = value.astimezone(moment.tzinfo).date()
    elif kind is ValueType.TIMESTAMP and type_of(value) is ValueType.DATE:
        value = datetime.combine(value, time(), moment.tzinfo)
    elif kind is ValueType.INTEGER and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif kind is ValueType.JSON and isinstance(value, date):
        raise FormulaError(name, "It gives a date, not JSON.", "Change the parameter's type.")
    try:
        is_fraction = parameter.takes_fractions and isinstance(value, float)
        return typed_argument(value, ValueType.DOUBLE if is_fraction else kind)
    except ValueError as error:
        hint = "Change the parameter's type, or convert the value, as with round() or toDate()."
        raise FormulaError(name, f"Its value {error}.", hint) from None


def evaluate_parameters(
    parameters: Mapping[str, Parameter],
    given: Mapping[str, Argument],
    moment: datetime,
    formulas: Mapping[str, str] = {},
) -> dict[str, Argument]:
    """Returns each parameter's value: the given one, else by `formulas`, its formula or default.

    `moment` carries the zone. A formula that needs a parameter with no value has none itself.
    Raises `FormulaError`.
    """
    moment = moment.replace(microsecond=0)
    found: dict[str, Argument | None] = dict(given)

    def resolve(name: str, chain: tuple[str, ...]) -> Argument | None:
        if name in found:
            return found[name]
        parameter = parameters.get(name) or Parameter()
        text = formulas.get(name, parameter.formula)
        if text is not None:
            found[name] = compute(Formula(name, text), parameter, (*chain, name))
        elif parameter.default is not None or parameter.optional:
            found[name] = parameter.argument(parameter.default)
        return found.get(name)

    def compute(formula: Formula, parameter: Parameter, chain: tuple[str, ...]) -> Argument | None:
        name, values = formula.parameter, {}
        for used, offset in formula.uses.items():
            if used in chain:
                cycle = " -> ".join((*chain[chain.index(used) :], used))
                raise FormulaError(name, f"It needs itself: {cycle}.", "Break the cycle.", offset)
            if len(chain) > MAX_CHAIN:
                cause = f"It builds on more than {MAX_CHAIN} formulas in a row."
                raise FormulaError(name, cause, "Shorten the chain.", offset)
            if used not in parameters and used not in formulas and used not in given:
                hint = f"Call it: {used}()." if used in FUNCTIONS else suggest(used, parameters)
                raise FormulaError(name, f'"{used}" is not a parameter.', hint, offset)
            if argument := resolve(used, chain):
                values[used] = argument.value
        if len(values) < len(formula.uses):
            return None
        return _as_argument(name, parameter, formula.compute(values, moment), moment)

    names = dict.fromkeys((*parameters, *formulas, *given))
    return {name: argument for name in names if (argument := resolve(name, ()))}
