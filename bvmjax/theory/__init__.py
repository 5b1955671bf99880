"""Why an interval covers or not: the theory of both papers, as pure JAX."""

from bvmjax.theory.conditions import histogram_conditions, sieve_conditions
from bvmjax.theory.corrections import one_step
from bvmjax.theory.distances import Distances, distances, envelope_distance, simulated_distances
from bvmjax.theory.expansion import Expansion, Separation, expand, separate
from bvmjax.theory.laplace_transform import Estimate, LaplaceIdentity, laplace_identity, shift
from bvmjax.theory.limit import LimitDistances, limit_distances, noise_floor
from bvmjax.theory.prediction import Prediction, predict
from bvmjax.theory.processes import rkhs_approximation, small_ball_exponent
from bvmjax.theory.semiparametric import (
    Projection,
    frequentist,
    information,
    local_bias,
    project,
    scores,
)
from bvmjax.theory.step_conditions import step_conditions

__all__ = [
    "Distances",
    "Estimate",
    "Expansion",
    "LaplaceIdentity",
    "LimitDistances",
    "Prediction",
    "Projection",
    "Separation",
    "distances",
    "envelope_distance",
    "expand",
    "frequentist",
    "histogram_conditions",
    "information",
    "laplace_identity",
    "limit_distances",
    "local_bias",
    "noise_floor",
    "one_step",
    "predict",
    "project",
    "rkhs_approximation",
    "scores",
    "separate",
    "shift",
    "sieve_conditions",
    "simulated_distances",
    "small_ball_exponent",
    "step_conditions",
]
