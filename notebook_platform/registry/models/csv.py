"""The model of how an output's CSV files are written."""

import codecs
import io
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from notebook_platform.registry.models.base import Many, Model


def _delimiter(text: str) -> str:
    text = "\t" if text.lower() in ("tab", "\\t") else text
    if not 1 <= len(text.encode()) <= 4 or re.search(r'["\r\n]', text):
        raise ValueError(f'{text!r} cannot separate values. Give one character, as ";", or tab.')
    return text


def _date_format(text: str) -> str:
    codes = set(re.findall(r"%-?(.?)", text))
    needed = all(codes & set(choice) for choice in ("Yy", "mbB", "d"))
    if not needed or not codes <= set("YymbBdaAHIMSfpz"):
        raise ValueError(
            f'"{text}" is not a date format. Write it like "%d/%m/%Y", with %Y or %y, %m, %b or '
            "%B, and %d. It may also hold %a, %A, %H, %I, %M, %S, %f, %p and %z."
        )
    return text


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(
            f'"{name}" is not an encoding. Use one of Python\'s names, such as cp1252 or utf-16.'
        ) from None
    return codecs.lookup(name).name


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


_Text = Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]


class CsvOptions(Model):
    """Settles what a CSV file leaves open."""

    header: bool | None = None
    """Whether each file has a row of column names. By default it has, unless Spark wrote none."""
    columns: Many[_Text] = ()
    """The columns' names in order, for files that have no header or in place of the header's."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates values, such as `";"` or `tab`. By default the header shows it."""
    skip: Annotated[int, Field(ge=0)] | None = None
    """The number of lines above the table. By default a title is skipped."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Python's name for the files' encoding, such as `cp1252` or `utf-16`. By default UTF-8."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other mark may then separate thousands."""
    date_format: Many[Annotated[str, AfterValidator(_date_format)]] = ()
    """How dates are written, such as `"%d/%m/%Y"`. A time of day may follow it."""
    null_text: Many[_Text] = ()
    """What stands for a missing value, such as `n/a`. An empty value always does."""
    text: Many[_Text] = ()
    """Columns that stay text, whatever their values look like."""
