"""The base of the models that are stored as JSON."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, WithJsonSchema

from samestep.common.files import to_json, write_atomically

Number = Annotated[float, WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]})]
"""A float that may be non-finite."""


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        write_atomically(path, to_json(self.model_dump()))
