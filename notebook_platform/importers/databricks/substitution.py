"""Resolves a bundle's `${...}` substitutions."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from notebook_platform.importers.databricks.fields import Text, Unset

MAX_CHAIN = 50
MAX_CHARACTERS = 1_000_000
MAX_VALUES = 100_000

_SEGMENT = r"\w[\w-]*(?:\[[0-9]{1,6}\])*"
_SUBSTITUTION = re.compile(
    rf"\$\{{((?:var|variables|bundle|workspace|resources|presets)(?:\.{_SEGMENT})+)\}}"
)


class Substituter:
    """Resolves a bundle's names in `${}`. A SQL widget or a shell variable stays as it is."""

    def __init__(
        self, tree: Mapping[str, Any], fallback: Callable[[str], Any] = lambda name: None
    ) -> None:
        self._tree = tree
        self._fallback = fallback
        self._resolved: dict[str, tuple[Any, int]] = {}
        """Each substitution's value, and how many values that holds."""
        self._count = 0
        self._chain: list[str] = []

    def apply(self, value: Any) -> Any:
        self._count += 1
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        return self._in_text(value) if isinstance(value, str) and "${" in value else value

    def _in_text(self, text: str) -> Any:
        # The bundle's files are deployed to this folder, so both spellings mean them.
        source = re.sub(
            r"(?:/Workspace/?)?\$\{workspace\.(?:root_path\}/files\b|file_path\})",
            "${workspace.file_path}",
            text,
        )
        result = source
        while (changed := self._once(result)) != result:
            if not isinstance(changed, str):
                return changed
            # ${var.size_${bundle.target}} shows its outer substitution only after the inner one.
            nested, result = re.search(r"\$\{[^{}]*\$\{", result), changed
            if not nested:
                break
        return Text.of(result, text.folder) if isinstance(text, Text) else result

    def _once(self, text: str) -> Any:
        if whole := _SUBSTITUTION.fullmatch(text):
            return self.look_up(whole[1])
        pieces = _SUBSTITUTION.split(text)
        for index in range(1, len(pieces), 2):
            value = self.look_up(pieces[index])
            if isinstance(value, Unset):
                return value
            if not isinstance(value, str):
                return Unset(f"uses ${{{pieces[index]}}} in text, but that is not a single value.")
            pieces[index] = value
        if sum(map(len, pieces)) > MAX_CHARACTERS:
            return Unset(f"grows past {MAX_CHARACTERS:,} characters. Nest fewer substitutions.")
        return "".join(pieces)

    def look_up(self, name: str) -> Any:
        name = re.sub(r"^variables\.([^.]+)\.(?:value|default)", r"var.\1", name)
        if name in self._chain or len(self._chain) > MAX_CHAIN:
            chain = " -> ".join([*self._chain, name][-8:])
            return Unset(f"uses substitutions that never end: {chain}. Give one of them a value.")
        before = self._count
        if name not in self._resolved:
            self._chain.append(name)
            found = self._find(name)
            self._chain.pop()
            too_large = Unset(f"grows past {MAX_VALUES:,} values. Nest fewer substitutions.")
            size = self._count - before
            self._resolved[name] = (too_large, 1) if size > MAX_VALUES else (found, size)
        value, size = self._resolved[name]
        self._count = before + size
        return value

    def _find(self, name: str) -> Any:
        value: Any = self._tree
        for step in re.findall(r"[^.\[\]]+", name):
            # A variable may stand for another one that has members.
            value = self._in_text(value) if isinstance(value, str) else value
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            elif not isinstance(value, Unset):
                value = None
        value = self._fallback(name) if value is None else value
        if value is not None:
            return self.apply(value)
        remedy = f"Give it with --var {name.removeprefix('var.')}=VALUE."
        if name.startswith("var."):
            return Unset(f"uses the variable {name[4:]}, which has no value. {remedy}")
        return Unset(f"uses ${{{name}}}, which only a Databricks workspace knows. {remedy}")
