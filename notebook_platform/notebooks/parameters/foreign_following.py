"""Makes what a `parameters` cell in R, Julia, Bash and the like computes follow a parameter."""

import re
from collections.abc import Callable, Collection

from notebook_platform.notebooks.formats.cells import Notebook, authored_code, parameter_cells
from notebook_platform.notebooks.parameters.defaults import FOREIGN_ASSIGNMENT

_QUOTED_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<!\S)(?:#|//).*""")
_BRACKETS = re.compile(r"\([^(){}\[\]]*\)|\[[^(){}\[\]]*\]|\{[^(){}\[\]]*\}")
_WHOLE_LINE = re.compile(
    r"(?!(?:if|for|while|until|case|function|def|begin|try|do|module|quote|repeat)(?:x*\s|x*$))"
    r"\w[^(){}\[\]'\"`;\\]*(?<=\w);?|"
)


class ForeignFollower:
    """Puts a parameter's value in its default's place, where the rest of the cell uses it.

    With no parser, that is sure only for one plain assignment that has only whole lines above it.
    """

    def __init__(self, notebook: Notebook, number: int, names: Collection[str]) -> None:
        self._source = parameter_cells(notebook)[number]
        self._places: dict[str, tuple[int, int, int]] = {}
        self.unsure: set[str] = set()
        early = (cell["source"] for at, cell in authored_code(notebook) if at < number)
        used_early, used = _without_prose("\n".join(early)), _without_prose(self._source)
        for name in names:
            word = rf"(?<![\w.]){re.escape(name)}(?!\w|\.\w*\s*(<-|=))"
            assigned = len(re.findall(rf"{word}(\[.*\]|\$\w+|: *\w+)? *(<<?-|\+?=(?!=))", used))
            is_read = len(re.findall(word, used)) > assigned
            # A function of an earlier cell may read it.
            if is_read or (re.search(word, used_early) and re.search(r"\w\(|\$\(|`", used)):
                if assigned == 1 and (place := self._default_of(name)):
                    self._places[name] = place
                elif is_read or assigned:
                    self.unsure.add(name)

    def source(self, literals: Callable[[list[str]], list[str]]) -> str:
        """Returns the cell's code with the parameters' literals."""
        lines = self._source.split("\n")
        for name, (line, start, end) in self._places.items():
            lines[line] = lines[line][:start] + literals([name])[0] + lines[line][end:]
        return "\n".join(lines)

    def _default_of(self, name: str) -> tuple[int, int, int] | None:
        lines = [_outline(line) for line in self._source.split("\n")]
        for at, line in enumerate(lines):
            if not _WHOLE_LINE.fullmatch(line) or "<<" in line:
                return None
            if (found := FOREIGN_ASSIGNMENT.fullmatch(line)) and found[1] == name:
                value = found[2].removesuffix(";")
                following = next(filter(None, lines[at + 1 :]), "x")
                # Two words are a command, a comma or an equals sign is a second assignment.
                is_one = not re.search(r"\w +\w|[,=]|<-", value)
                is_whole = is_one and re.match(r"\w", following)
                return (at, found.start(2), found.start(2) + len(value)) if is_whole else None
        return None


def _without_prose(code: str) -> str:
    """Returns code without its comments, and without the texts that cannot hold a variable."""
    return _QUOTED_OR_COMMENT.sub(
        lambda found: found[0] if re.match(r"""["'].*[${]""", found[0]) else "", code
    )


def _outline(line: str) -> str:
    """Returns a line with no comment, and with letters in place of its texts and brackets."""
    line = _QUOTED_OR_COMMENT.sub(lambda one: "x" * len(one[0]) * (one[0][0] in "'\""), line)
    count = 1
    while count:
        line, count = _BRACKETS.subn(lambda found: "x" * len(found[0]), line)
    return line.rstrip()
