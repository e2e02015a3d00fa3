"""The model of a secret, which platform.yaml may keep in a variable or another file."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from notebook_platform.base.errors import NbpError
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.registry.models.base import Model, short_for


class SecretValue(Model):
    """Where a sensitive value comes from. Bare text is short for `{value: text}`."""

    env: str | None = None
    """The environment variable that holds it."""
    file: str | None = None
    """The file that holds it, absolute or relative to the project. A final newline is dropped."""
    value: str | None = Field(default=None, repr=False)
    """The value itself."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.env, self.file, self.value)) != 1:
            raise ValueError("Give exactly one of env:, file: or value:.")
        return self

    def reveal(self, project_root: Path) -> str:
        if self.env is not None:
            if self.env not in os.environ:
                raise NbpError(
                    f"The environment variable {self.env}, which platform.yaml names, is not set. "
                    "Set it for the process that starts the run."
                )
            return os.environ[self.env]
        if self.file is not None:
            path = project_root / Path(self.file).expanduser()
            try:
                return read_text(path).removesuffix("\n")
            except UnreadableText as error:
                raise NbpError(f"Cannot read {path}, which platform.yaml names: {error}.") from None
        return self.value or ""


Secret = Annotated[SecretValue, short_for("value", str | SecretValue)]


def secret_for(key: str, model: type[Model]) -> BeforeValidator:
    """Returns a validator that reads a secret, where the model is expected, as `{key: secret}`."""

    def expanded(value: Any) -> Any:
        is_secret = (
            isinstance(value, dict) and value and value.keys() <= {*SecretValue.model_fields}
        )
        return {key: value} if is_secret or isinstance(value, str) else value

    return BeforeValidator(expanded, json_schema_input_type=model | Secret)
