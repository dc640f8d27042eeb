"""The base of the validated tables of settings."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """An immutable table that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
