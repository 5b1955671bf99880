"""Parameters of a prior that change with n."""

import bisect
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter

from bvmjax.study.fields import MAX_N, Real, Table, Whole


class SizeRule(Table):
    """floor(scale * n^power * (log n)^log_power) coefficients or bins."""

    scale: Annotated[Real, Field(gt=0, le=MAX_N)] = 1.0
    power: Annotated[Real, Field(ge=-10, le=10)] = 0.0
    log_power: Annotated[Real, Field(ge=-50, le=50)] = 0.0

    def _evaluate(self, n: int) -> int:
        size = self.scale * n**self.power * math.log(n) ** self.log_power
        # Without the nudge, 1e6^(1/3) would be 99.
        return math.floor(size * (1 + 1e-14))

    def at(self, n: int) -> int:
        """The size at this n, or an error that says from which n the rule works."""
        if n == 1 and self.log_power < 0:
            raise ValueError("the rule divides by log n, which is 0 at n = 1; use a larger n")
        if size := self._evaluate(n):
            return size
        # The rule turns at most once, so it has one first success above n.
        low = n
        while low < MAX_N and not self._evaluate(min(2 * low, MAX_N)):
            low *= 2
        candidates = range(low, min(2 * low, MAX_N) + 1)
        index = bisect.bisect_left(candidates, 1, key=self._evaluate)
        mend = (
            f"it works from n = {candidates[index]}, or with a larger scale"
            if index < len(candidates)
            else "no larger n helps, so raise its scale or power"
        )
        raise ValueError(f"the rule gives no bins or coefficients at n = {n}; {mend}")


class ConcentrationRule(Table):
    """A Dirichlet concentration of scale * k^-decay in each of k bins."""

    scale: Annotated[Real, Field(gt=0)] = 1.0
    decay: Annotated[Real, Field(ge=-10, le=100)] = 0.0

    def at(self, size: int) -> float:
        """The concentration for this number of bins."""
        return self.scale * size**-self.decay


def _constant_rule(number: Any) -> BeforeValidator:
    """Read a plain number as the rule with that scale."""

    def as_rule(value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        return {"scale": TypeAdapter(number).validate_python(value)}

    return BeforeValidator(as_rule)


Size = Annotated[SizeRule, _constant_rule(Annotated[Whole, Field(ge=1, le=MAX_N)])]
Concentration = Annotated[ConcentrationRule, _constant_rule(Annotated[Real, Field(gt=0)])]
