"""What a regression's solution says of its model, in words."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bvmjax.fit import sandwich
from bvmjax.fit.solving import Solution

_NOTABLE_SHIFT, _NOTABLE_WIDENING, _NOTABLE_RATIO, _FRAGILE_NU = 0.5, 1.15, 1.5, 2.3


def _odds(log_odds: float) -> str:
    return (
        f"{math.exp(log_odds):.2g} to 1"
        if log_odds < math.log(99)
        else f"1e{log_odds / math.log(10):.0f} to 1"
    )


def _specification(log_bayes_factor: float, law: str) -> str:
    odds, subject = _odds(abs(log_bayes_factor)), f"the {law} law misdescribes the errors"
    if abs(log_bayes_factor) < math.log(3):
        return (
            f"The data cannot tell whether {subject} in a way that biases the baseline: the Bayes"
            " factor is within 3 to 1 either way. The augmented estimates are the safer ones."
        )
    if log_bayes_factor > 0:
        return (
            f"There is no sign that {subject} in a way that biases the baseline: the Bayes factor"
            f" is {odds} for the baseline. A bias too small to detect can still matter, and the"
            " augmented estimates allow for it."
        )
    strength = "strong" if log_bayes_factor < -math.log(10) else "some"
    return (
        f"There is {strength} evidence of misspecification: {subject} in a way that biases the"
        f" baseline, with a Bayes factor of {odds} against it. Use the augmented estimates."
    )


def _guard(solution: Solution, names: Sequence[str]) -> Iterator[str]:
    after, before = solution.draws["augmented"], solution.draws["unguarded"]
    shifts = np.abs(after.mean(axis=0) - before.mean(axis=0)) / after.std(axis=0)
    widths, changes = after.std(axis=0) / before.std(axis=0), []
    if shifts.max() > _NOTABLE_SHIFT:
        changes.append(f"moved {names[shifts.argmax()]} by {shifts.max():.1f} standard deviations")
    if widths.max() > _NOTABLE_WIDENING:
        changes.append(
            f"made the interval of {names[widths.argmax()]} {widths.max():.2f} times as long"
        )
    if changes:
        yield (
            "The augmented model alone fits these errors only roughly, so its draws were matched to"
            f" the weighted estimator and its sandwich errors. At most, that"
            f" {' and '.join(changes)}."
        )


def describe(
    solution: Solution, names: Sequence[str], law: str, log_bayes_factor: float
) -> Iterator[str]:
    """The coefficients have these `names`, and the errors' `law` this one."""
    yield _specification(log_bayes_factor, law)
    base, full = solution.draws["baseline"], solution.draws["augmented"]
    gaps = np.abs(base.mean(axis=0) - full.mean(axis=0)) / base.std(axis=0)
    if gaps.max() > 2:
        yield (
            f"The two differ most for {names[gaps.argmax()]}, by {gaps.max():.1f} of the baseline's"
            " standard deviations."
        )
    low, high = np.quantile(solution.log_scales, [0.05, 0.95])
    if high - low > math.log(_NOTABLE_RATIO):
        yield (
            f"The errors' scale varies by a factor of {math.exp(high - low):.3g} over the middle"
            " 90% of the rows. Only the Bayesian fits gain precision from that."
        )
    yield from _guard(solution, names)
    family = solution.layout.family
    nu = family.shape_values(solution.sampled["augmented"].parts.shapes).mean(axis=0)
    if nu.size and nu[0] < _FRAGILE_NU:
        yield (
            "The errors' tails are so heavy that their variance may be infinite. A few rows then"
            " decide any estimate of a mean, so check the most extreme responses."
        )
    layout = solution.layout
    fitted = layout.basis @ solution.plain.coefficients
    weights = layout.weights(solution.log_scales)
    if sandwich.matters(
        (fitted - fitted.mean()) ** 2, layout.basis, solution.y, family.logarithmic, weights
    ):
        yield (
            "The residuals curve with the fitted values, so the formula for the mean looks wrong."
            " No method here protects against that, and each then estimates another approximation"
            " to the mean. Try a transformation or more terms."
        )
