"""Compares the outputs of two executed notebooks."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

Fields = dict[str, str]
"""Each piece of a notebook's output as text, by its place: `cell 3/0/text/plain`."""

_VIEW = "application/vnd.jupyter.widget-view+json"
_STATE = "application/vnd.jupyter.widget-state+json"
_REFERENCE = "IPY_MODEL_"
_PLAIN_MASKS = (
    (re.compile(r"\bat 0x[0-9a-f]{6,}"), "at <address>"),
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "<uuid>"),
    (re.compile(r"/ipykernel_\d+/"), "/ipykernel_<process>/"),
    (re.compile(r"(?m)^(CPU times|Wall time): .*"), r"\1: <time>"),
)
_NUMBER = re.compile(r" *-?[0-9a-f]*\d[0-9a-f]*(?:\.\d+)?(?:e[-+]\d+)?(?: ?[nμµm]?s\b)? *")


@dataclass(frozen=True)
class Difference:
    place: str
    expected: str | None
    found: str | None


def fields_of(notebook: Mapping[str, Any]) -> Fields:
    """Returns each code cell's count and outputs, and the state of each widget that it shows."""
    saved = notebook["metadata"].get("widgets", {}).get(_STATE, {}).get("state", {})
    widgets = {model: widget["state"] for model, widget in saved.items()}
    fields = {}
    for number, cell in enumerate(filter(_is_authors_code, notebook["cells"]), 1):
        fields[f"cell {number}/count"] = str(cell["execution_count"])
        for place, text in _outputs(cell["outputs"], widgets):
            for pattern, mask in _PLAIN_MASKS:
                text = pattern.sub(mask, text)
            fields[f"cell {number}/{place}"] = text
    return fields


def _is_authors_code(cell: Mapping[str, Any]) -> bool:
    is_injected = "injected-parameters" in cell["metadata"].get("tags", ())
    return cell["cell_type"] == "code" and not is_injected


def _outputs(outputs: list[Any], widgets: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for at, output in enumerate(_with_streams_joined(outputs)):
        yield f"{at}/type", output["output_type"]
        if output["output_type"] == "stream":
            yield from ((f"{at}/{name}", text) for name, text in output["texts"].items())
        elif output["output_type"] == "error":
            yield f"{at}/error", f"{output['ename']}: {output['evalue']}"
        else:
            yield f"{at}/metadata", json.dumps(output.get("metadata", {}), sort_keys=True)
            for kind, form in output["data"].items():
                if kind == _VIEW:
                    shown = _widget(form["model_id"], widgets)
                    yield from ((f"{at}/widget/{place}", text) for place, text in shown)
                elif kind.endswith("json"):
                    yield f"{at}/{kind}", json.dumps(form, sort_keys=True)
                else:
                    yield f"{at}/{kind}", "".join(form)


def _with_streams_joined(outputs: list[Any]) -> Iterator[Mapping[str, Any]]:
    # Timers decide how a kernel cuts its text into messages, and how stdout and stderr alternate.
    for is_text, group in groupby(outputs, lambda output: output["output_type"] == "stream"):
        if not is_text:
            yield from group
            continue
        texts: dict[str, str] = {}
        for output in group:
            texts[output["name"]] = texts.get(output["name"], "") + "".join(output["text"])
        yield {"output_type": "stream", "texts": texts}


def _widget(model: str, widgets: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields a widget's state, with each widget that it refers to in place of its random id."""
    others = {name: state for name, state in widgets.items() if name != model}
    for key, value in widgets.get(model, {"is": "missing"}).items():
        if key == "outputs":
            yield from ((f"outputs/{place}", text) for place, text in _outputs(value, others))
            continue
        yield key, re.sub(rf"{_REFERENCE}\w+", "<widget>", json.dumps(value, sort_keys=True))
        for at, inner in enumerate(re.findall(rf"{_REFERENCE}(\w+)", json.dumps(value))):
            yield from ((f"{key}.{at}/{place}", text) for place, text in _widget(inner, others))


def differences(expected: Fields, found: Fields, again: Fields | None = None) -> list[Difference]:
    """Returns where `found` differs from papermill's run, and a second run, `again`, does not."""
    again = expected if again is None else again
    return [
        Difference(place, expected.get(place), found.get(place))
        for place in {**expected, **found}
        if not _agrees(expected.get(place), again.get(place), found.get(place))
    ]


def _agrees(first: str | None, second: str | None, found: str | None) -> bool:
    if found in (first, second):
        return True
    if first == second or first is None or second is None or found is None:
        return False
    firsts, seconds, founds = (text.split("\n") for text in (first, second, found))
    if len(firsts) != len(seconds):
        # The lines that both runs have must still be there, in order.
        remaining, shared = iter(founds), set(seconds)
        return all(line in remaining for line in firsts if line in shared)
    return len(founds) == len(firsts) and all(map(_line_agrees, firsts, seconds, founds))


def _line_agrees(first: str, second: str, found: str) -> bool:
    if first == second:
        return found == first
    # Where only its numbers vary, the line's words must be the same.
    shapes = [_NUMBER.sub("#", line.rpartition("\r")[2]) for line in (first, second, found)]
    return shapes[0] != shapes[1] or shapes[2] == shapes[0]
