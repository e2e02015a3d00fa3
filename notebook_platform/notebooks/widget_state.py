"""Reads the states of Jupyter widgets, as a kernel sends them and a notebook saves them."""

import html
import re
from collections.abc import Mapping
from typing import Any

VIEW_TYPE = "application/vnd.jupyter.widget-view+json"
STATE_TYPE = "application/vnd.jupyter.widget-state+json"
OUTPUT_MODEL = "OutputModel"
TQDM_TIMES = re.compile(r"\[\d+:\d\d")
_REFERENCE = "IPY_MODEL_"
_BARS = ("FloatProgressModel", "IntProgressModel")
_TEXTS = ("HTMLModel", "HTMLMathModel", "LabelModel")

State = Mapping[str, Any]


def saved_states(metadata: Mapping[str, Any]) -> dict[str, State]:
    """Returns each widget's state by its id, from a notebook's metadata."""
    saved = metadata.get("widgets", {}).get(STATE_TYPE, {}).get("state", {})
    return {model: widget["state"] for model, widget in saved.items()}


def children_of(state: State) -> list[str]:
    children = state.get("children")
    listed = children if isinstance(children, list) else []
    return [child.removeprefix(_REFERENCE) for child in listed if isinstance(child, str)]


def is_bar(state: State) -> bool:
    return state.get("_model_name") in _BARS


def is_text(state: State) -> bool:
    return state.get("_model_name") in _TEXTS


def bar_line(states: Mapping[str, State], model: str) -> str | None:
    """Returns the text of a progress bar, or of a box that holds one and its labels, as tqdm's."""
    state = states.get(model, {})
    parts = [states.get(child, {}) for child in children_of(state)] or [state]
    if not any(map(is_bar, parts)) or not all(is_bar(part) or is_text(part) for part in parts):
        return None
    labels = " ".join(_label(part) for part in parts)
    # tqdm's labels have the count, and a bar without a total has no share to show.
    if "%" not in labels and not TQDM_TIMES.search(labels):
        labels = " ".join(f"{_label(part)} {_share(part)}" for part in parts)
    return " ".join(labels.split())


def _label(state: State) -> str:
    value = str(state.get("value", "")) if is_text(state) else ""
    is_markup = state.get("_model_name") != "LabelModel"
    return f"{state.get('description', '')} {without_tags(value) if is_markup else value}"


def _share(state: State) -> str:
    try:
        return f"{(state['value'] - state['min']) / (state['max'] - state['min']):.0%}"
    except (KeyError, TypeError, ZeroDivisionError):
        return ""


def without_tags(markup: str) -> str:
    return html.unescape(re.sub(r"(?s)<style\b.*?</style>|<[^<>]*>", " ", markup))
