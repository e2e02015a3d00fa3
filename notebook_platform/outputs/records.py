"""The base of the records that an output stores."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A stored record. Where a field has an alias, that is its key in the file."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )
