"""Decides whether someone may do something. The web UI and the API both ask here."""

import getpass
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from notebook_platform.access import Via, local_via
from notebook_platform.base.errors import Forbidden
from notebook_platform.registry.models.access import Grant, Role, RoleRule
from notebook_platform.registry.names import safe_name

ANY = ""
"""Stands in a subject for a workflow or an environment where any one will do."""
_RANKS = {role: rank for rank, role in enumerate(Role)}


class Action(Enum):
    """An action has a name in the audit log, the least role for it, and words for a refusal."""

    VIEW = "view", Role.VIEWER, "see"
    START = "run.start", Role.OPERATOR, "start runs of"
    REPAIR = "run.repair", Role.OPERATOR, "repair runs of"
    CANCEL = "run.cancel", Role.OPERATOR, "cancel runs of"
    BACKFILL = "backfill.start", Role.OPERATOR, "backfill"
    CANCEL_BACKFILL = "backfill.cancel", Role.OPERATOR, "cancel backfills of"
    PAUSE = "schedule.pause", Role.OPERATOR, "pause schedules of"
    RESUME = "schedule.resume", Role.OPERATOR, "resume schedules of"
    RESET_SCHEDULE = "schedule.reset", Role.OPERATOR, "reset schedules of"
    PREVIEW = "schedule.preview", Role.OPERATOR, "preview schedules of"
    ADD_SCHEDULE = "schedule.add", Role.EDITOR, "add schedules to"
    EDIT_SCHEDULE = "schedule.edit", Role.EDITOR, "change schedules of"
    DELETE_SCHEDULE = "schedule.delete", Role.EDITOR, "delete schedules of"
    SET_CURSOR = "trigger.cursor", Role.EDITOR, "move triggers' cursors of"
    EDIT_WORKFLOW = "workflow.edit", Role.EDITOR, "change"
    CLONE = "workflow.clone", Role.EDITOR, "clone"
    PUBLISH = "workflow.publish", Role.EDITOR, "publish"
    IMPORT = "workflow.import", Role.EDITOR, "import"
    RELOAD = "workflow.reload", Role.EDITOR, "reload"
    RUN_OTHER_CODE = "run.version", Role.EDITOR, "run an unpublished version of"
    REFRESH_PACKAGES = "packages.refresh", Role.EDITOR, "refresh packages of"
    ROLL_BACK = "output.rollback", Role.EDITOR, "roll back outputs of"
    REPORT_ASSET = "asset.report", Role.EDITOR, "report events on assets of"
    WRITE_FILES = "files.write", Role.EDITOR, "change files of"
    DELETE_RUN = "run.delete", Role.ADMIN, "delete runs of"
    WIPE_ASSETS = "asset.wipe", Role.ADMIN, "wipe assets of"
    CLEAN = "project.clean", Role.ADMIN, "clean"
    BACK_UP = "project.backup", Role.ADMIN, "back up"
    RESTORE = "project.restore", Role.ADMIN, "restore"
    LIST_TOKENS = "token.list", Role.ADMIN, "list tokens for"
    CREATE_TOKEN = "token.create", Role.ADMIN, "create tokens for"
    REVOKE_TOKEN = "token.revoke", Role.ADMIN, "revoke tokens for"
    READ_AUDIT = "audit.read", Role.ADMIN, "read the audit log of"
    ADMINISTER = "server.change", Role.ADMIN, "change Dagster's settings for"

    def __init__(self, label: str, role: Role, words: str) -> None:
        self.label, self.role, self.words = label, role, words


class Subject(NamedTuple):
    """What an action is done to. `None` means all workflows or environments, or an unknown one."""

    workflow: str | None = None
    environment: str | None = None

    def in_words(self) -> str:
        whole = "any workflow" if self.workflow == ANY else "the whole project"
        what = f'"{self.workflow}"' if self.workflow else whole
        if self.environment:
            return f'{what} in "{self.environment}"'
        return (
            f"{what} in every environment" if self.workflow and self.environment is None else what
        )


EVERYTHING = Subject()
ANYTHING = Subject(ANY, ANY)


@dataclass(frozen=True)
class Actor:
    """A person or a program that acts, with its roles."""

    name: str
    grants: tuple[Grant, ...]
    via: Via
    address: str | None = None

    def may(self, action: Action, *subjects: Subject) -> bool:
        """Returns whether each subject is covered by one grant. With none, everything must be."""
        enough = [one for one in self.grants if _RANKS[one.role] >= _RANKS[action.role]]
        return all(any(_covers(one, it) for one in enough) for it in subjects or [EVERYTHING])

    def require(self, action: Action, *subjects: Subject) -> None:
        for subject in subjects or [EVERYTHING]:
            if not self.may(action, subject):
                held = "; ".join(map(grant_in_words, self.grants)) or "none"
                raise Forbidden(
                    f"{self.name} may not {action.words} {subject.in_words()}: that takes the "
                    f"role {action.role} (roles held: {held}). Ask an admin for it."
                )


def _covers(grant: Grant, subject: Subject) -> bool:
    if grant.environments and subject.environment not in (ANY, *grant.environments):
        return False
    if not grant.workflows or subject.workflow == ANY:
        return True
    # A workflow also goes by its job's name.
    return subject.workflow is not None and any(
        subject.workflow in (name, safe_name(name)) or safe_name(subject.workflow) == name
        for name in grant.workflows
    )


def grant_in_words(grant: Grant) -> str:
    limits = {"of": grant.workflows, "in": grant.environments}
    said = (f"{word} {', '.join(names)}" for word, names in limits.items() if names)
    return " ".join([grant.role, *said])


def grants_of(rules: Iterable[RoleRule], user: str, groups: Collection[str]) -> tuple[Grant, ...]:
    """Returns the rules that name a person, or one of that person's groups."""
    return tuple(
        rule
        for rule in rules
        if any(_is_same_user(user, name) for name in rule.users)
        or any(group in groups for group in rule.groups)
    )


def _is_same_user(one: str, other: str) -> bool:
    # Only ASCII is folded: the Kelvin sign's lower case is a plain k.
    return one.encode(errors="replace").lower() == other.encode(errors="replace").lower()


def local_actor() -> Actor:
    """Returns the user of this process, who can open the project's files and so may do anything."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        name = f"uid {os.getuid()}"
    return Actor(name, (Grant.model_construct(role=Role.ADMIN),), local_via.get())
