"""Settings of this machine's Lava, from the variables `STAER_LAVA_<NAME>`."""

import os
from typing import Literal, Self

from pydantic import BaseModel, PositiveFloat, ValidationError

from ..errors import RuntimeFailure


class LavaSettings(BaseModel):
    python: str | None = None  # a Python 3.10, or an environment that already has Lava
    target: Literal["simulator", "loihi1", "loihi2"] = "simulator"
    conv: Literal["stock", "fast"] = "stock"
    timeout: PositiveFloat = 300.0  # seconds without progress

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: os.environ.get(f"STAER_LAVA_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as error:
            problem = error.errors()[0]
            raise RuntimeFailure(
                f"STAER_LAVA_{str(problem['loc'][0]).upper()} can't be {problem['input']!r}. "
                f"{problem['msg']}."
            ) from None
