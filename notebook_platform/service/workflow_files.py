"""Reads and replaces the text of a workflow's file."""

import hashlib
from collections.abc import Sequence

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import Conflict, NbpError, NotFound
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.registry.editor import registry_lock
from notebook_platform.registry.loader import WorkflowFile, load_file, name_of, workflow_file
from notebook_platform.service.base import Named, Service, ServiceModel
from notebook_platform.service.requests import Request
from notebook_platform.service.schedules.files import free_file, save_checked


class _Text(ServiceModel):
    file: str
    text: str
    revision: str
    """This changes whenever the file does."""
    warnings: Sequence[str] = ()


class WorkflowText(_Text, Named):
    """A workflow's file, as it is on the disk."""


class NewText(Request):
    text: str
    revision: str | None = None
    """That of the text that was edited. A new workflow has none."""


class WorkflowFiles(Service):
    def read(self, name: str) -> WorkflowText:
        file = workflow_file(self._project, name)
        # It has the parameters of every environment's schedules.
        self.actor.require(Action.VIEW, Subject(name_of(file)))
        return self._text_of(file)

    def write(self, name: str, new: NewText) -> WorkflowText:
        """Saves a workflow's file, unless it has a new mistake or someone else has changed it."""
        with (
            self._acting_on(Action.EDIT_WORKFLOW, name) as act,
            registry_lock(project := self._project),
        ):
            try:
                before = workflow_file(project, name)
            except NotFound:
                before = None
            name = name_of(before) if before else name
            act.on(Subject(name))
            if new.revision != (self._text_of(before).revision if before else None):
                raise Conflict(
                    f'The file of "{name}" is not at that revision. Read it again, make the change '
                    "there, and send it with its revision."
                )
            path = before.file if before else free_file(project.workflows_folder, name)
            act.entry.target = str(path.relative_to(self.root))
            warnings = save_checked(project, path, new.text, before, name=name)
            return self._text_of(load_file(project, path), warnings)

    def _text_of(self, file: WorkflowFile, warnings: Sequence[str] = ()) -> WorkflowText:
        label = str(file.file.relative_to(self.root))
        try:
            text = read_text(file.file)
        except UnreadableText as error:
            raise NbpError(f"Cannot read {label}: {error}.") from None
        revision = hashlib.sha256(text.encode()).hexdigest()[:16]
        return WorkflowText(
            name=name_of(file), file=label, text=text, revision=revision, warnings=warnings
        )
