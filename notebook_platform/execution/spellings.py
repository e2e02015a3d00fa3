"""Finds a text in another, whichever of its characters are escaped for a URL, JSON or HTML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

_OPENING = 8
_ESCAPE_STARTS = "%\\&+'\""
_LONGEST_ESCAPE = 20
_OTHER_ESCAPES = {
    " ": ["+", "%2b"],
    "\n": ["\\n", "\\\\n"],
    "\r": ["\\r", "\\\\r"],
    "\t": ["\\t", "\\\\t"],
    "\b": ["\\b"],
    "\f": ["\\f"],
    "\\": ["\\" * 4],
    "&": ["&amp;"],
    "<": ["&lt;"],
    ">": ["&gt;"],
    '"': ["&quot;", '""', '\\\\\\"'],
    "'": ["&apos;", "''"],
}
_ESCAPED_LETTER = re.compile(r"%(?:3\d|[46][1-9A-Fa-f]|[57][\dAa])")
_ELLIPSES = ("...", "…")


@cache
def _escapes(character: str) -> tuple[str, ...]:
    """Returns the ways to escape a character, in lower case."""
    point, raw = ord(character), character.encode(errors="surrogateescape")
    if character.isascii() and character.isalnum():
        return (f"%{point:x}",)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    found = {"".join(f"{mark}{byte:02x}" for byte in raw) for mark in ("%", "%25", "\\x")}
    found |= {"".join(mark + unit for unit in units) for mark in ("\\u", "\\\\u")}
    found |= {f"\\x{point:02x}", f"\\u{point:08x}", f"&#{point};", f"&#x{point:x};"}
    if character.isascii():
        found |= {f"\\{character}", f"\\\\{character}"}
    return (*found, *_OTHER_ESCAPES.get(character, ()))


def has_escaped_letter(text: str) -> bool:
    """Returns whether a letter or a digit is URL-escaped, which is allowed but rare."""
    return "%" in text and bool(_ESCAPED_LETTER.search(text))


@dataclass(frozen=True)
class Sought:
    """A text to find."""

    text: str
    enough: int
    """The number of its first characters that count as a find, whatever follows them."""
    before: int = 0
    """The number of its first characters that only tell the place, and are no secret."""
    after: int = 0

    @cached_property
    def _opening(self) -> str:
        # Every address begins alike.
        return self.text[: min(self.enough, _OPENING * (2 if "://" in self.text else 1))]

    @cached_property
    def anchor(self) -> str:
        """Letters and digits that every find holds, unless one of them is escaped."""
        runs: list[str] = re.findall("[A-Za-z0-9]*", self._opening)
        return max(reversed(runs), key=len)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        def either(character: str) -> str:
            # Python scans many times faster if each choice begins with one exact character.
            escapes = (
                f"{re.escape(one[0])}(?i:{re.escape(one[1:])})" for one in _escapes(character)
            )
            return f"(?:{'|'.join((re.escape(character), *escapes))})"

        return re.compile("".join(map(either, self._opening)))

    @cached_property
    def _first_character(self) -> re.Pattern[str]:
        starts = {self.text[0], *(escape[0] for escape in _escapes(self.text[0]))}
        return re.compile(f"[{re.escape(''.join(sorted(starts)))}]")

    def finds(self, text: str) -> Iterator[tuple[int, int | None, bool]]:
        """Yields where the text begins, and what `read` says of that place."""
        found = self._pattern.search(text)
        while found:
            yield found.start(), *self.read(text, found.start())
            found = self._pattern.search(text, found.start() + 1)

    def unfinished_opening(self, text: str) -> int:
        """Returns the place from which the last characters may yet become a find."""
        first = max(0, len(text) - len(self._opening) * _LONGEST_ESCAPE)
        if "\n" not in self._opening:
            first = max(first, text.rfind("\n", first) + 1)
        if first == len(text):
            return first
        places = (found.start() for found in self._first_character.finditer(text, first))
        return next((at for at in places if self.read(text, at)[1]), len(text))

    def read(self, text: str, start: int) -> tuple[int | None, bool]:
        """Returns the end of a find at this place, and whether more text could change that."""
        if self.text[-1] not in _ESCAPE_STARTS and text.startswith(self.text, start):
            return start + len(self.text), False
        # An escape may begin with the character that it stands for, so there can be several ways.
        places, end, is_open = {start}, None, False
        for count, character in enumerate(self.text):
            following = set()
            for at in places:
                ahead = text[at : at + _LONGEST_ESCAPE]
                # This is how pandas and Spark cut a column short.
                if count >= max(len(self._opening), _OPENING + 1) and not self.after:
                    is_open |= ahead in (".", "..")
                    end = max(at, end or 0) if ahead.startswith(_ELLIPSES) else end
                if ahead[:1] == character:
                    following.add(at + 1)
                if ahead[:1] in _ESCAPE_STARTS:
                    ahead = ahead.lower()
                    for escape in _escapes(character):
                        if ahead.startswith(escape):
                            following.add(at + len(escape))
                        else:
                            is_open |= escape.startswith(ahead)
            if not (places := following):
                break
            if count + 1 >= self.enough:
                end = max(places)
        return end, is_open
