"""Stores a kernel's output in the notebook and the log, redacted and within limits."""

from typing import Any

from nbclient import NotebookClient
from nbformat import NotebookNode

from notebook_platform.execution.attempt import LOG_FILE
from notebook_platform.execution.failures import without_colours
from notebook_platform.execution.jupyter.executed_notebook import (
    NOTEBOOK_DISPLAYS,
    ExecutedNotebook,
)
from notebook_platform.execution.jupyter.kernel import Message
from notebook_platform.execution.redaction import Redactor
from notebook_platform.execution.task_log import TaskLog

_BASE64_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class CellOutputs:
    def __init__(
        self, client: NotebookClient, notebook: ExecutedNotebook, log: TaskLog, redactor: Redactor
    ) -> None:
        self._client = client
        self._notebook = notebook
        self._log = log
        self._redactor = redactor
        # Until the first cell, output goes to the log only.
        self.begin(NotebookNode(outputs=[]), -1)
        log.listeners.append(self._printed)

    def begin(self, cell: NotebookNode, index: int) -> None:
        """Sends all further output to this cell, even that of an earlier cell's thread."""
        self._log.flush()
        self._cell, self._index = cell, index
        self.shown_error: Message | None = None
        """The content of the first error that the cell has shown."""
        self._displays: list[int] = []
        self._full = False
        self._clear_next = False
        self._client.clear_before_next_output = False
        self._notebook.direct_text_to(cell.outputs)

    def receive(self, message: Message) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            self._log.write(content["name"], content["text"], "kernel")
        elif kind == "execute_input":
            self._cell["execution_count"] = content["execution_count"]
        elif kind == "clear_output" and not self._is_in_widget(message):
            self._clear_next = True
            if not content.get("wait"):
                self._clear_if_asked()
        elif kind in ("display_data", "execute_result"):
            self._display(message)
        elif kind == "error":
            self._error(message)
        elif kind in ("update_display_data", "clear_output") or kind.startswith("comm"):
            self._pass_on(message, self._redacted(content))

    def _is_in_widget(self, message: Message) -> bool:
        return bool(self._client.output_hook_stack.get(message["parent_header"].get("msg_id")))

    def _printed(self, stream: str, text: str) -> None:
        self._clear_if_asked()
        self._notebook.printed.add(stream, text)
        self._notebook.note_change()

    def _clear_if_asked(self) -> None:
        if self._clear_next:
            self._clear_next = self._full = False
            self._cell.outputs.clear()
            self._client.clear_display_id_mapping(self._index)
            self._notebook.forget_text()
            while self._displays:
                self._notebook.release(self._displays.pop())

    def _display(self, message: Message) -> None:
        self._clear_if_asked()
        content = self._redacted(message["content"])
        size = sum(len(str(form)) for form in content["data"].values())
        if self._notebook.has_room_for(size):
            self._displays.append(size)
            self._pass_on(message, content)
            return
        if not self._full:
            self._full = True
            text = (
                f"Output is left out here: a notebook keeps {NOTEBOOK_DISPLAYS // 10**6} MB of "
                f"plots and tables. Its text is in {LOG_FILE}.\n"
            )
            self._cell.outputs.append(NotebookNode(output_type="stream", name="stderr", text=text))
        self._log.note("stdout", f"{content['data'].get('text/plain', '')}\n")

    def _error(self, message: Message) -> None:
        self._clear_if_asked()
        self._log.flush()
        content = dict(message["content"])
        content["traceback"] = [self._traceback_part(part) for part in content["traceback"]]
        content["evalue"] = self._redactor.text(content["evalue"])
        self.shown_error = self.shown_error or content
        self._log.note("stderr", without_colours("\n".join(content["traceback"])) + "\n")
        self._pass_on(message, content)

    def _traceback_part(self, part: str) -> str:
        # Syntax colours can fall in the middle of a secret.
        plain = without_colours(part)
        redacted = self._redactor.text(plain)
        return part if redacted == plain else redacted

    def _redacted(self, content: dict[str, Any]) -> dict[str, Any]:
        # A short secret occurs by chance in any long base64 text, and in the protocol's own words.
        redacted = dict(content)
        for part in ("data", "metadata"):
            if isinstance(content.get(part), dict):
                redacted[part] = {
                    kind: form if kind in _BASE64_TYPES else self._redactor.data(form)
                    for kind, form in content[part].items()
                }
        return redacted

    def _pass_on(self, message: Message, content: dict[str, Any]) -> None:
        if self._index >= 0:
            self._client.process_message({**message, "content": content}, self._cell, self._index)
            self._notebook.note_change()
