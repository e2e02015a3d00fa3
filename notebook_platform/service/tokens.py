"""Lists, creates and revokes the API's named tokens."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from pydantic import Field, ValidationError

from notebook_platform.access.roles import Action, grant_in_words
from notebook_platform.access.tokens import Token as Token
from notebook_platform.access.tokens import TokenStore
from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry.loader import name_of, workflow_file
from notebook_platform.registry.models.access import Grant, Role
from notebook_platform.registry.models.base import Duration, Name
from notebook_platform.service.base import Service
from notebook_platform.service.requests import Request

_DAY = 86400


class TokenRequest(Request):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}$")]
    """Letters, digits and `_.@-`. The audit log shows it as `token:NAME`."""
    role: Role
    expires_in: Annotated[Duration, Field(gt=0, le=3660 * _DAY)] = 90 * _DAY
    """Seconds, or a text such as `30d`. At most ten years."""
    environments: list[Name] = []
    """The only environments that its role holds in. By default all."""
    workflows: list[Name] = []
    """The only workflows that its role holds for. By default all."""

    @classmethod
    def of_options(cls, **options: object) -> "TokenRequest":
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            found = error.errors()[0]
        if found["loc"][0] == "name":
            raise NbpError("That is no name for a token. Use up to 100 letters, digits and _.@-")
        raise NbpError(f"{found['loc'][0]}: {found['msg'].removeprefix('Value error, ')}")


class NewToken(Token):
    token: str
    """This is the text to send. It is not stored, and cannot be shown again."""


class Tokens(Service):
    def list(self) -> Sequence[Token]:
        self.actor.require(Action.LIST_TOKENS)
        return TokenStore(self._project).all()

    def create(self, request: TokenRequest) -> NewToken:
        project = self._project
        with self._acting(Action.CREATE_TOKEN, request.name) as act:
            act.on()
            grant = Grant(
                role=request.role,
                environments=[
                    find_environment(project, name).name for name in request.environments
                ],
                workflows=[name_of(workflow_file(project, name)) for name in request.workflows],
            )
            act.entry.detail = grant_in_words(grant)
            lifetime = timedelta(seconds=request.expires_in)
            token, text = TokenStore(project).create(request.name, grant, lifetime, self.actor.name)
        return NewToken(token=text, **dict(token))

    def revoke(self, name: str) -> Token:
        """Deletes a token. Its next request is refused, and its sessions and sockets end."""
        # What was given for a name may be the token itself, so only a known name is logged.
        with self._acting(Action.REVOKE_TOKEN) as act:
            act.on()
            token = TokenStore(self._project).revoke(name)
            act.entry.target = token.name
        return token
