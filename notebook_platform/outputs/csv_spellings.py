"""The ways in which a CSV column can spell booleans, numbers and dates, each without loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from notebook_platform.outputs.sql_text import literal, text_literal
from notebook_platform.registry.models.csv import CsvOptions

VALUE = "<value>"
"""Stands for the value, without its padding, in a spelling's SQL."""
PADDING = " \t\u00a0"

# Spreadsheets in some languages write a typographic minus.
_MINUS = "[-\u2212]"
_WHOLE = rf"{_MINUS}?(?:0|[1-9]\d*)"
_SPACES = " '\u00a0\u202f\u2019"
_NOT_FINITE = "-?(?:inf|Inf|INF|Infinity|nan|NaN|NAN)"
_ISO_DAY = r"\d{4}-\d\d?-\d\d?"
_ISO_TIME = r"[T ]\d\d?:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?"
_TIME = r" \d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: [AaPp][Mm])?"
_TIME_FORMATS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_EITHER_ORDER = r"\d\d?[/-]\d\d?[/-]\d{4}"
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y")
_PLAIN_DATES = {
    r"\d{4}/\d\d?/\d\d?": ("%Y/%m/%d",),
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}": ("%d %b %Y", "%d %B %Y", "%d-%b-%Y"),
    r"[A-Za-z]{3,9} \d\d?,? \d{4}": ("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
}
_SHORT_YEAR = r"\d\d?/\d\d?/\d\d|\d\d?-[A-Za-z]{3}-\d\d"


@dataclass(frozen=True)
class Spelling:
    """One way to read a column. It applies if every value matches and converts."""

    pattern: str
    """A regular expression that Python and DuckDB read alike."""
    conversion: str | None = None
    """SQL for the value, or null where it has none. Without it, the column stays text."""
    condition: str = ""
    """SQL that each value must meet. By default, it must convert."""
    doubt: str = ""
    """Why such a column cannot be read."""
    remedy: str = ""
    """The option that settles the doubt."""
    decimal: str = ""
    """The decimal mark that such values show or, with a doubt, may have."""

    def matches(self, value: str) -> bool:
        return re.fullmatch(self.pattern, value, re.ASCII) is not None

    @property
    def test(self) -> str:
        """SQL that says whether the value is spelled in this way."""
        condition = self.condition or f"{self.conversion or VALUE} IS NOT NULL"
        matches = f"regexp_full_match({VALUE}, {text_literal(self.pattern)})"
        return f"CASE WHEN {matches} THEN {condition} END"


def unpadded(cell: str) -> str:
    """Returns SQL for a cell's value, which is null if the cell is blank."""
    return f"nullif(trim({cell}, {text_literal(PADDING)}), '')"


@cache
def spellings(
    options: CsvOptions, delimiters: frozenset[str], *, is_number: bool
) -> tuple[Spelling, ...]:
    """Returns the spellings to try in order. `is_number` says that the column has been one."""
    # So the country NO and the grade F stay text.
    boolean = Spelling("(?i)true|false", f"TRY_CAST({VALUE} AS BOOLEAN)")
    numbers = _numbers(options.decimal, delimiters, is_number=is_number)
    return boolean, *_declared_dates(options.date_format), *numbers, *_dates(options.date_format)


def _grouped(marks: str) -> str:
    return rf"{_MINUS}?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+"


def _without(marks: str) -> str:
    return f"translate({VALUE}, chr(8722) || {text_literal(marks)}, '-')"


def _numbers(
    decimal: str | None, delimiters: frozenset[str], *, is_number: bool
) -> Iterator[Spelling]:
    yield from _integers(_WHOLE, VALUE)
    yield from _integers(_WHOLE, _without(""))
    if not is_number:
        # Codes such as 7E2. A program that writes a float adds a point or the exponent's sign.
        yield Spelling(rf"{_WHOLE}(?:[eE]\d+)?")
    if decimal:
        thousands = _SPACES + (".", ",")[decimal == "."]
        yield from _integers(f"{_WHOLE}|{_grouped(thousands)}", _without(thousands))
        yield from _fractions(decimal, "")
        yield from _fractions(decimal, thousands)
        return
    either = Spelling(
        "",
        doubt="whose mark may be a decimal mark or separate thousands",
        remedy='decimal: "." or decimal: ","',
    )
    # Semicolons are what a spreadsheet saves where a point separates thousands.
    if ";" in delimiters:
        yield replace(either, pattern=f"{_WHOLE}|{_grouped('.')}", decimal=".")
    yield from _fractions(".", "")
    # These may as well be telephone numbers or IP addresses.
    yield Spelling(f"{_WHOLE}|{_grouped(_SPACES + '.')}")
    yield replace(either, pattern=f"{_WHOLE}|{_grouped(',')}", decimal=",")
    yield from _fractions(".", _SPACES + ",")
    if "," in delimiters and not is_number:
        doubt = "which may be a number with a decimal comma, or a list"
        yield Spelling(rf"{_WHOLE}(?:,\d+)?", doubt=doubt, remedy='decimal: ","')
    yield from _fractions(",", _SPACES + ".")


def _integers(pattern: str, digits: str) -> Iterator[Spelling]:
    yield Spelling(pattern, f"TRY_CAST({digits} AS BIGINT)")
    # Parquet would store a HUGEINT as an inexact DOUBLE.
    yield Spelling(pattern, f"TRY_CAST({digits} AS DECIMAL(38, 0))")


def _fractions(mark: str, thousands: str) -> Iterator[Spelling]:
    whole = f"(?:{_WHOLE}|{_grouped(thousands)})" if thousands else _WHOLE
    text = _without(thousands) if thousands else VALUE
    text = text if mark == "." else f"replace({text}, ',', '.')"
    plain = rf"{whole}(?:[{mark}]\d+)?|-?[{mark}]\d+"
    scientific = rf"{_WHOLE}(?:[{mark}]\d+)?[eE][+-]?\d{{1,3}}"
    pattern = f"{plain}|{scientific}|{_NOT_FINITE}"
    double = f"TRY_CAST({text} AS DOUBLE)"
    pattern = pattern if thousands else pattern.replace(_MINUS, "-")
    # Every number of 15 digits survives, unless its exponent is out of range.
    is_short = f"strlen({text}) <= 15 AND NOT contains({text}, 'e') AND NOT contains({text}, 'E')"
    is_plain = f"CASE WHEN {is_short} THEN true ELSE {double}::VARCHAR = {text} END"
    # Few columns need the second test, which DuckDB is slow to plan.
    for condition in (is_plain, f"CASE WHEN {is_plain} THEN true {_is_exact(text, double)} END"):
        yield Spelling(pattern, double, condition, decimal=mark)
    decimal = f"TRY_CAST({text} AS DECIMAL(38, 18))"
    fits = f"length(rtrim(split_part({text}, '.', 2), '0')) <= 18 AND {decimal} IS NOT NULL"
    yield Spelling(plain, decimal, fits, decimal=mark)


def _is_exact(text: str, double: str) -> str:
    """Returns the end of a `CASE` that says whether a double gives back every written digit."""

    def digits(number: str) -> str:
        return f"trim(regexp_replace({number}, '[eE].*|[.-]', '', 'g'), '0')"

    printed = f"format('{{:.' || (least(length({digits(text)}), 99) - 1) || 'e}}', {double})"
    return (
        f"WHEN NOT regexp_matches({text}, '^[^eE]*[1-9]') THEN true "
        f"ELSE {digits(text)} IN ({digits(f'{double}::VARCHAR')}, {digits(printed)})"
    )


def _parsed(formats: tuple[str, ...], times: tuple[str, ...] = _TIME_FORMATS) -> str:
    return f"try_strptime({VALUE}, {literal([day + time for time in times for day in formats])})"


def _days(pattern: str, formats: tuple[str, ...]) -> Iterator[Spelling]:
    yield Spelling(pattern, f"{_parsed(formats, ('',))}::DATE")
    yield Spelling(f"(?:{pattern})(?:{_TIME})?", _parsed(formats))


def _declared_dates(formats: tuple[str, ...]) -> Iterator[Spelling]:
    for one in formats:
        # DuckDB would read 26 as a year, and the id 1234 as %Y%m%d.
        pattern = "".join(
            {"%Y": r"\d{4}", "%y": r"\d\d"}.get(part)
            or (re.escape(part) if part[0] != "%" else r"\d\d" if _is_packed(one) else ".+")
            for part in re.findall(r"%-?.|[^%]", one)
        )
        if re.search("%-?[HI]", one):
            yield Spelling(pattern, _parsed((one,), ("",)))
        else:
            yield from _days(pattern, (one,))


def _is_packed(date_format: str) -> bool:
    return re.fullmatch("(%[YymdHMS])+", date_format) is not None


def _dates(declared: tuple[str, ...]) -> Iterator[Spelling]:
    yield Spelling(_ISO_DAY, f"TRY_CAST({VALUE} AS DATE)")
    yield Spelling(f"{_ISO_DAY}(?:{_ISO_TIME})?", f"TRY_CAST({VALUE} AS TIMESTAMP)")
    nanoseconds = _ISO_TIME.replace("{1,6}", "{1,9}")
    yield Spelling(f"{_ISO_DAY}(?:{nanoseconds})?", f"TRY_CAST({VALUE} AS TIMESTAMP_NS)")
    zone = r"(?:Z| UTC|[+-]\d\d(?::?\d\d)?)"
    yield Spelling(f"{_ISO_DAY}{_ISO_TIME}{zone}", f"TRY_CAST({VALUE} AS TIMESTAMPTZ)")
    for pattern, formats in _PLAIN_DATES.items():
        yield from _days(pattern, formats)
    either = f"{_EITHER_ORDER}(?:{_TIME})?"
    short = f"(?:{_SHORT_YEAR})(?:{_TIME})?"
    if declared:
        doubt = f"and not all its values fit {' or '.join(declared)}"
        yield Spelling(f"{either}|{short}", doubt=doubt, remedy="another date_format")
        return
    day_first, month_first = _parsed(_DAY_FIRST), _parsed(_MONTH_FIRST)
    for spelling in _days(_EITHER_ORDER, _DAY_FIRST):
        yield replace(spelling, condition=f"{day_first} = {month_first}")
    yield Spelling(
        either,
        condition=f"{day_first} IS NOT NULL AND {month_first} IS NOT NULL",
        doubt="and no value shows whether the day or the month comes first",
        remedy='date_format: "%d/%m/%Y" or date_format: "%m/%d/%Y"',
    )
    yield from _days(_EITHER_ORDER, _DAY_FIRST)
    yield from _days(_EITHER_ORDER, _MONTH_FIRST)
    doubt = "which may be a date with a year of two digits"
    yield Spelling(short, doubt=doubt, remedy='a date_format such as "%d/%m/%y"')
