"""Stores a kernel's output in the notebook and the log, redacted and within limits."""

from collections.abc import Iterator

from nbclient import NotebookClient
from nbformat import NotebookNode, from_dict
from nbformat.v4 import output_from_msg

from notebook_platform.execution.failures import without_colours
from notebook_platform.execution.jupyter.displayed_bars import DisplayedBars
from notebook_platform.execution.jupyter.executed_notebook import ExecutedNotebook
from notebook_platform.execution.jupyter.kernel import Message
from notebook_platform.execution.jupyter.output_area import OutputArea
from notebook_platform.execution.jupyter.widgets import OutputWidget
from notebook_platform.execution.redaction import Redactor
from notebook_platform.execution.task_log import TaskLog
from notebook_platform.notebooks.widget_state import OUTPUT_MODEL

_BASE64_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_CELL = "kernel"
"""This is the log's channel for a cell's text. An Output widget's channel is its id."""


class CellOutputs:
    def __init__(
        self, client: NotebookClient, notebook: ExecutedNotebook, log: TaskLog, redactor: Redactor
    ) -> None:
        self._client = client
        self._notebook = notebook
        self._log = log
        self._redactor = redactor
        self._widgets: dict[str, OutputWidget] = {}
        self._capturing: dict[str, str] = {}
        """Each widget that is in a `with` block, innermost last, and the request it captures."""
        self._with_display_ids: dict[str, set[OutputArea]] = {}
        self._bars = DisplayedBars(client.widget_state, log)
        # nbclient keeps only the widgets' states.
        client.widget_registry = {}
        notebook.before_write = client.set_widgets_metadata
        # Until the first cell, output goes to the log only.
        self.begin(NotebookNode(outputs=[]))
        log.on_printed = self._printed

    def begin(self, cell: NotebookNode) -> None:
        """Sends all further output to this cell, even that of an earlier cell's thread."""
        self._log.flush()
        self._cell = cell
        self._area = OutputArea(self._notebook, cell.outputs)
        self.shown_error: Message | None = None
        """The content of the first error that the cell has shown."""

    def receive(self, message: Message) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            self._log.write(content["name"], content["text"], self._channel_for(message))
        elif kind == "execute_input":
            self._cell["execution_count"] = content["execution_count"]
            for widget in self._widgets.values():
                widget.note_arrival()
        elif kind == "clear_output":
            self._area_of(self._channel_for(message)).clear(wait=bool(content.get("wait")))
        elif kind in ("display_data", "execute_result", "update_display_data"):
            self._display({**message, "content": redacted_display(content, self._redactor)})
        elif kind == "error":
            self._error(message)
        elif kind.startswith("comm"):
            self._comm({**message, "content": redacted_display(content, self._redactor)})

    def widget_updates(self) -> Iterator[Message]:
        """Yields the comm messages that tell the kernel what its Output widgets have captured."""
        for model, widget in self._widgets.items():
            if widget.is_ahead:
                state = {"outputs": widget.to_send()}
                data = {"method": "update", "state": state, "buffer_paths": []}
                yield {"comm_id": model, "data": data}

    def _channel_for(self, message: Message) -> str:
        request = message["parent_header"].get("msg_id")
        for model, captured in reversed(self._capturing.items()):
            if captured == request:
                self._widgets[model].is_ahead = True
                return model
        return _CELL

    def _area_of(self, channel: str) -> OutputArea:
        return self._widgets[channel].area if channel in self._widgets else self._area

    def _printed(self, stream: str, text: str, channel: str) -> None:
        self._area_of(channel).add_text(stream, text)

    def _display(self, message: Message) -> None:
        content = message["content"]
        display_id = (content.get("transient") or {}).get("display_id")
        for area in self._with_display_ids.get(display_id or "", ()):
            for output in area.by_display_id.get(display_id or "", ()):
                output.update(data=content["data"], metadata=content.get("metadata", {}))
                self._bars.redrawn(display_id, content["data"])
                self._notebook.note_change()
        if message["msg_type"] != "update_display_data":
            area = self._area_of(self._channel_for(message))
            self._add(area, output_from_msg(message), display_id)

    def _add(self, area: OutputArea, output: NotebookNode, display_id: str | None = None) -> None:
        if not area.add(output, display_id):
            self._log.note("stdout", f"{output['data'].get('text/plain', '')}\n")
            return
        if display_id:
            self._with_display_ids.setdefault(display_id, set()).add(area)
        if area.is_redrawn:
            self._bars.redrawn(area, output.get("data", {}))

    def _error(self, message: Message) -> None:
        self._log.flush()
        content = redacted_error(message["content"], self._redactor)
        self.shown_error = self.shown_error or content
        self._log.note("stderr", without_colours("\n".join(content["traceback"])) + "\n")
        area = self._area_of(self._channel_for(message))
        area.add(output_from_msg({**message, "content": content}))

    def _comm(self, message: Message) -> None:
        model, data = message["content"]["comm_id"], message["content"].get("data")
        if message["msg_type"] == "comm_close":
            self._bars.widget_closed(model)
        if not isinstance(data, dict) or not isinstance(change := data.get("state"), dict):
            return
        # nbclient would warn of a comm that is not a widget's.
        self._client.handle_comm_msg([], {**message, "msg_type": "comm_msg"}, 0)
        self._notebook.note_change()
        if message["msg_type"] != "comm_open":
            self._bars.widget_changed(model, change)
        elif change.get("_model_name") == OUTPUT_MODEL:
            self._widgets[model] = OutputWidget(OutputArea(self._notebook, []))
        else:
            self._bars.widget_opened(model)
        if widget := self._widgets.get(model):
            self._client.widget_state[model]["outputs"] = widget.area.outputs
            if data.get("method") == "echo_update":
                widget.note_arrival()
            else:
                self._change_output_widget(model, widget, change)

    def _change_output_widget(self, model: str, widget: OutputWidget, change: Message) -> None:
        if "msg_id" in change:
            self._capturing.pop(model, None)
            if change["msg_id"]:
                self._capturing[model] = change["msg_id"]
        for output in widget.news_in(change["outputs"]) if "outputs" in change else ():
            if output.get("output_type") == "stream":
                self._log.write(output.get("name", "stdout"), "".join(output["text"]), model)
                widget.area.end_text()
            else:
                self._add(widget.area, from_dict(output))


def redacted_display(content: Message, redactor: Redactor) -> Message:
    """Returns the content of a display or a comm message without its secrets."""
    # A short secret occurs by chance in any long base64 text, and in the protocol's own words.
    redacted = dict(content)
    for part in ("data", "metadata"):
        if isinstance(content.get(part), dict):
            redacted[part] = {
                kind: form if kind in _BASE64_TYPES else redactor.data(form)
                for kind, form in content[part].items()
            }
    return redacted


def redacted_error(content: Message, redactor: Redactor) -> Message:
    traceback = [_traceback_part(part, redactor) for part in content["traceback"]]
    return {**content, "traceback": traceback, "evalue": redactor.text(content["evalue"])}


def _traceback_part(part: str, redactor: Redactor) -> str:
    # Syntax colours can fall in the middle of a secret.
    plain = without_colours(part)
    redacted = redactor.text(plain)
    return part if redacted == plain else redacted
