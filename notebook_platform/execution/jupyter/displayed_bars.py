"""Tells the log about progress bars that are displayed, which print nothing."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from notebook_platform.base.progress import without_codes
from notebook_platform.execution.task_log import TaskLog
from notebook_platform.notebooks.widget_state import (
    TQDM_TIMES,
    State,
    bar_line,
    children_of,
    is_bar,
    without_tags,
)

_MOST_LINES = 10
_LONGEST = 20_000
_COUNTS = re.compile(r"\d%|\d/[\d?]|\d:\d\d:\d\d")


class DisplayedBars:
    def __init__(self, states: Mapping[str, State], log: TaskLog) -> None:
        self._states = states
        self._log = log
        self._boxes: dict[str, str] = {}

    def widget_opened(self, model: str) -> None:
        if bar_line(self._states, model) is not None:
            self._boxes.update(dict.fromkeys(children_of(self._states[model]), model))

    def widget_changed(self, model: str, change: State) -> None:
        if "children" in change:
            self.widget_opened(model)
        bar = self._boxes.get(model, model)
        if "bar_style" not in change and self._is_half_drawn(bar, model):
            return
        if line := bar_line(self._states, bar):
            self._log.update_bar(bar, line)
            if is_bar(self._states[model]) and change.get("bar_style") in ("success", "danger"):
                self._log.finish_bar(bar, keep=True)

    def widget_closed(self, model: str) -> None:
        self._log.finish_bar(model, keep=False)

    def redrawn(self, place: Hashable, data: Mapping[str, Any]) -> None:
        """Takes a display that has replaced another, as rich's and fastprogress's bars do."""
        markup = str(data.get("text/html", ""))
        text = markup if "<progress" in markup else str(data.get("text/plain", ""))
        if len(text) > _LONGEST:
            return
        if text is markup:
            text = " ".join(without_tags(markup).split())
        text = without_codes(text).strip()
        if _COUNTS.search(text) and text.count("\n") < _MOST_LINES:
            self._log.update_bar(place, text)

    def _is_half_drawn(self, box: str, changed: str) -> bool:
        # tqdm sets its share first and its count last, and they agree only then.
        *others, last = children_of(self._states.get(box, {})) or [box]
        count = str(self._states.get(last, {}).get("value"))
        return changed in others and bool(TQDM_TIMES.search(count))
