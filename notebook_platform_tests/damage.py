"""Damages a project's files at random, as hurried people and broken tools do."""

import json
import re
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

from ruamel.yaml import YAML

TEXTS = [
    *("", " ", ".", "..", "a.b", "a, b", "é漢😀", "a\nb", "a\0b", "\ud800", "\x1b[0m", "x" * 300),
    *("~nobody-here/a", "a/" * 3000, "[", "*", "**a", "%s {0}", "<unreadable>", "task 1", "²", "٣"),
    *("{{", "{{}}", "{{tasks}}", "{{tasks.a.values.b}}", "{{secrets}}", "{{secrets.a}}"),
    *("{{secrets/a/b}}", "{{input.a}}", "{{job.parameters}}", "(" * 300, "-" * 3000 + "1"),
    *("1 / 0", "9 ** 9 ** 9", "'", "0 0 30 2 *", "*/0 * * * *", "0 0 0 ? * 6#9", "nan", "inf"),
    *("0001-01-01", "9999-12-31", "2026-02-30", "2199-12-31T23:59-23:00", "0001-01-01T00:00+05:00"),
    *("9" * 400, "9" * 400 + "GB", "9" * 400 + "d", "9" * 5000, "[" * 2000 + "]" * 2000),
]
VALUES = [
    *map(json.dumps, TEXTS),
    *("null", "true", "false", "0", "-1", "0.0001", "1e999", "9" * 30, "9" * 400, "9" * 5000),
    *("[]", "{}", "[null]", "[[1]]", "[{}]", '{"a": null}', '{"a": {"b": []}}', '{"formula": 1}'),
]
YAML_VALUES = [
    *(".nan", "2026-01-31", "{1: 2, null: 3, true: 4}", "{[a]: b}", "{{job.id}}", "*missing"),
    *("&a [*a]", "&a {<<: *a}", "&a {a: *a, b: *a}", "[&a {b: 1}, *a]", "{<<: 1}", "!!binary a"),
    *("!!set {a}", "!!int a", "!tag a", "!%ff a", r'"\U99999999"', r'"\ud83d\ude00"'),
]
LINES = [
    *("---", "%YAML 1.1\n---", "%YAML 1.9\n---", "%YAML 3.0\n---", "\t", "<<<<<<< HEAD", "? a"),
    *("%run", "%run '", "%run ./load", "%run ~nobody-here/a", "%pip install -r '", "%%", "%sql"),
    *("%pip install -r missing.txt", "# %%", "# /// script", "# ///", "'''", "/*", "x = {[]: 1}"),
    *("x = " + "1+" * 2000 + "1", "x" + ".a" * 2000, "x = 0x" + "f" * 5000, r"x = '\ud800\d'"),
]


class Raw(str):
    """Text that goes into a file as it is."""


def dump(data):
    """Returns data as JSON, which is YAML too, with its `Raw` parts left as they are."""
    if isinstance(data, dict):
        return "{" + ",\n".join(f"{dump(key)}: {dump(item)}" for key, item in data.items()) + "}"
    if isinstance(data, list):
        return "[" + ", ".join(map(dump, data)) + "]"
    return data if isinstance(data, Raw) else json.dumps(data)


@cache
def _parse(text):
    return YAML(typ="base").load(text)


def load(file):
    text = file.read_text()
    return json.loads(text) if file.suffix == ".ipynb" else deepcopy(_parse(text))


def places(data):
    """Yields each mapping or list in the data, once with each of its keys or indexes."""
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


def mistype(text, random):
    at = random.randrange(len(text) + 1)
    return text[:at] + random.choice("qz_ .") + text[at + random.randrange(2) :]


def _damage_data(data, values, random):
    if not (everywhere := list(places(data))):
        return
    holder, key = random.choice(everywhere)
    other, other_key = random.choice(everywhere)
    value = holder[key]
    match random.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(deepcopy(value))
        case 1:
            holder[Raw(dump(key))] = deepcopy(value)
        case 2 if isinstance(holder, dict):
            holder[random.choice([mistype(key, random), Raw(random.choice(values))])] = value
            holder.pop(key)
        case 3 if isinstance(value, str):
            holder[key] = mistype(value, random)
        case 4:
            # A name from elsewhere makes cycles and duplicates.
            alike = [one[at] for one, at in everywhere if at in (key, "name")]
            holder[key] = deepcopy(random.choice([*alike, other[other_key]]))
        case 5 if isinstance(holder, dict) and isinstance(other, dict):
            holder[other_key] = deepcopy(other[other_key])
        case 6 if isinstance(value, str):
            holder[key] = _damage_text(value, random)
        case _:
            holder[key] = Raw(random.choice(values))


def _damage_text(text, random):
    parts = re.split(r"(\w+)", text)
    at = random.randrange(len(parts))
    before, after = "".join(parts[:at]), "".join(parts[at + 1 :])
    line, word = random.choice(LINES), random.choice([*TEXTS, *YAML_VALUES])
    return random.choice(
        [before, before + word + after, f"{line}\n{text}", f"{before}\n{line}\n{after}"]
    )


def _damage_file(file, random):
    chance = random.random()
    if chance < 0.03:
        file.unlink()
    elif chance < 0.06:
        file.write_text(file.read_text(), "utf-16")
    elif chance < 0.25 or file.suffix not in (".yaml", ".ipynb"):
        file.write_text(_damage_text(file.read_text(), random), errors="replace")
    else:
        data = load(file)
        for _ in range(random.choice([1, 1, 2, 5])):
            _damage_data(data, VALUES + YAML_VALUES * (file.suffix == ".yaml"), random)
        file.write_text(dump(data), errors="replace")


@contextmanager
def damaged(root, random):
    """Damages one or two files of a project, and restores them afterwards."""
    files = sorted(file for file in root.rglob("*") if file.is_file() and file.suffix != ".md")
    weights = [len(file.read_text()) * (8 if file.suffix == ".yaml" else 1) for file in files]
    chosen = random.choices(files, weights, k=random.choice([1, 1, 2]))
    originals = {file: file.read_bytes() for file in chosen}
    try:
        for file in originals:
            _damage_file(file, random)
        yield
    finally:
        for file, content in originals.items():
            file.write_bytes(content)
