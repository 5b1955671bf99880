"""What every fit can be told."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bvmjax.study.errors import StudyError
from bvmjax.study.fields import Level, Table, Whole
from bvmjax.study.spec import validated

DRAWS, REPLICATIONS = 4000, 200
_LEAST_BEYOND = 10


class Settings(Table):
    """`draws` is the number of all chains together."""

    level: Level = 0.95
    draws: Annotated[Whole, Field(ge=2000, le=200_000)] = DRAWS
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 1
    replications: Annotated[Whole, Field(ge=1, le=100_000)] = REPLICATIONS

    @classmethod
    def of(cls, **values: Any) -> "Settings":
        """Checked ones. A value of None keeps its default."""
        own = validated(cls, {name: x for name, x in values.items() if x is not None})
        if own.draws < (needed := own.draws_needed):
            raise StudyError(f"draws: the level {own.level} takes at least {needed}")
        return own

    @property
    def draws_needed(self) -> int:
        """So many leave enough draws beyond each end of an interval."""
        return round(2 * _LEAST_BEYOND / (1 - self.level))

    def rng(self, *purpose: int) -> np.random.Generator:
        """Each purpose has a stream of its own."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))
