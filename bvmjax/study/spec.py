"""The description of a study, and the checks that need no computation."""

import contextlib
import itertools
import math
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, ValidationError, model_validator
from pydantic_core import ErrorDetails

from bvmjax import ranges
from bvmjax.study.errors import StudyError, located
from bvmjax.study.fields import Levels, Name, Real, SampleSizes, Table, Whole, one_of
from bvmjax.study.kinds import (
    KINDS,
    SEMIPARAMETRIC,
    FunctionalKind,
    Kind,
    ModelKind,
    PriorKind,
    TruthKind,
)
from bvmjax.study.user_code import Reference

MAX_REPLICATIONS = 10**9
_MAX_FILE_BYTES = 2**20

_CHAINS = ("nuts", "hmc", "independence")
# For each structure of a prior.
_SAMPLERS = {
    "conjugate": ("auto", "analytic", "exact", *_CHAINS),
    "random": ("auto", "analytic", "exact"),
    "process": ("auto", *_CHAINS),
    "general": ("auto", *_CHAINS),
    "augmented": ("auto", *_CHAINS, "latent"),
    "latent": ("auto", "latent"),
}

Interval = Annotated[str, one_of("interval", "equal_tailed", "hpd", "lower", "upper")]


def tail_probability(level: float, interval: str) -> float:
    """The smallest tail probability at which an interval takes a quantile."""
    return min(level, 1 - level) if interval in ("lower", "upper") else (1 - level) / 2


def check_sampler(sampler: str, structure: str, analytic: bool = True) -> None:
    """Refuse a sampler that the prior's structure or a functional with no cumulants rules out."""
    usable = [each for each in _SAMPLERS[structure] if analytic or each != "analytic"]
    if sampler in usable:
        return
    cause = "needs a fixed size" if structure == "random" else "needs a conjugate prior"
    if structure == "latent":
        cause = "needs the augmented model's constant, for which the model needs a `support`"
    if sampler in _SAMPLERS[structure]:
        cause = "knows no cumulants of one of the functionals"
    raise ValueError(f"{sampler!r} {cause}; use one of {', '.join(usable)}")


class Method(Table):
    """A prior, and how its posterior becomes an interval."""

    prior: PriorKind
    sampler: Annotated[str, one_of("sampler", *_SAMPLERS["conjugate"], "latent")] = "auto"
    correction: Annotated[str, one_of("correction", "none", "recentre", "one_step", "rescale")] = (
        "none"
    )
    tempering: Annotated[Real, Field(ge=1e-6, le=1)] = 1.0
    interval: Interval = "equal_tailed"
    augment: StrictBool = False
    delta_sd: Annotated[Real, Field(gt=0, le=1e15)] | None = None

    @model_validator(mode="after")
    def _only_if_augmented(self) -> Self:
        if not self.augment and (self.sampler == "latent" or self.delta_sd is not None):
            key = "the sampler 'latent'" if self.sampler == "latent" else "delta_sd"
            raise ValueError(f"{key} is for an augmented model; add augment = true, or remove it")
        if self.sampler == "latent" and self.tempering < 1:
            raise ValueError("the sampler 'latent' cannot temper its likelihood; use another")
        return self

    @property
    def structure(self) -> str:
        """That of the prior, or "augmented"."""
        return "augmented" if self.augment else self.prior.structure

    def prior_parameters(self, n: int) -> dict[str, Any]:
        """The prior's parameters, with its rules evaluated at n."""
        parameters = self.prior.parameters
        for key in parameters.keys() & {"size", "grid"}:
            with located(key):
                parameters[key] = parameters[key].at(n)
        if parameters.get("size", 0) > ranges.COEFFICIENTS:
            raise ValueError(
                f"size: is {parameters['size']:,} at n = {n}, and the limit is 1e9 coefficients"
                " or bins; lower n or the size"
            )
        largest = ranges.BROWNIAN_GRID if self.prior.kind == "brownian" else ranges.GRID
        if not 2 <= parameters.get("grid", 2) <= largest:
            raise ValueError(f"grid must be between 2 and {largest}, but is {parameters['grid']}")
        if {"concentration", "size"} <= parameters.keys():
            parameters["concentration"] = parameters["concentration"].at(parameters["size"])
        return parameters

    def draws_needed(self, level: float, interval: str, own_model: bool) -> int:
        """The fewest draws whose range holds the ends of this interval."""
        if self.sampler == "analytic":
            return 0
        # A chain is accepted from an effective sample size of 40% of its draws.
        general = own_model or self.structure in ("process", "general", "augmented")
        ranks = 2.5 if self.sampler in _CHAINS or (general and self.sampler != "exact") else 1.0
        return math.ceil(ranks / tail_probability(level, interval) - 1 - 1e-6)


class Study(Table):
    """A grid of methods, functionals and sample sizes, all on the same simulated data sets."""

    seed: Annotated[Whole, Field(ge=0, lt=2**63)]
    replications: Annotated[Whole, Field(ge=1, le=MAX_REPLICATIONS)]
    target_se: Annotated[Real, Field(ge=1e-5, le=0.5)] | None = None
    n: SampleSizes
    levels: Levels = (0.95,)
    draws: Annotated[Whole, Field(ge=2, le=10**9)] = 1000
    calibrate: StrictBool = False
    theory_replications: Annotated[Whole, Field(ge=0, le=10**7)] = 1000
    model: ModelKind
    truth: TruthKind
    functionals: Annotated[dict[Name, FunctionalKind], Field(min_length=1)]
    methods: Annotated[dict[Name, Method], Field(min_length=1)]

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self._check_fit("truth", "truth", self.truth)
        self._check_largest_n()
        for name, functional in self.functionals.items():
            self._check_fit(f"functionals.{name}", "functional", functional)
        for name, method in self.methods.items():
            self._check_fit(f"methods.{name}.prior", "prior", method.prior)
            if method.augment and self.model.kind not in (*SEMIPARAMETRIC, "python"):
                raise ValueError(
                    f"methods.{name}.augment: is for {', '.join(SEMIPARAMETRIC)} and your own"
                    " models; remove it"
                )
            if method.prior.kind != "python" or method.augment:
                with located(f"methods.{name}.sampler"):
                    check_sampler(method.sampler, method.structure)
            with located(f"methods.{name}.correction"):
                self._check_correction(method.correction)
            with located(f"methods.{name}.prior"):
                for n in self.n:
                    method.prior_parameters(n)
            for level in self.levels:
                self.check_draws(name, level, method.interval)
        return self

    def _check_correction(self, correction: str) -> None:
        if correction == "recentre" and self.model.kind != "white_noise":
            raise ValueError("'recentre' is for white_noise only; remove it")
        if correction == "one_step" and self.model.kind == "autoregression":
            raise ValueError("'one_step' needs independent observations, or white noise; remove it")
        is_large = max(self.n) > ranges.ONE_STEP_OBSERVATIONS
        if correction == "one_step" and self.model.kind in SEMIPARAMETRIC and is_large:
            raise ValueError("'one_step' weighs single observations, so n must be at most 1e6")

    def _check_largest_n(self) -> None:
        if self.truth.kind == "python":
            return
        if self.model.kind == "autoregression" and max(self.n) > ranges.TRANSITIONS:
            raise ValueError("n: every transition is simulated, so n must be at most 1e9")
        if self.model.kind in SEMIPARAMETRIC and max(self.n) > ranges.OBSERVATIONS:
            raise ValueError("n: single observations are simulated, so n must be at most 1e8")

    @property
    def as_json(self) -> dict[str, Any]:
        """As a manifest holds it."""
        return self.model_dump(mode="json")

    @property
    def cells(self) -> list[tuple[str, int]]:
        """Each method with each n."""
        return list(itertools.product(self.methods, self.n))

    @property
    def entries(self) -> list[Kind]:
        """The model, the truth, the functionals and the priors."""
        priors = (method.prior for method in self.methods.values())
        return [self.model, self.truth, *self.functionals.values(), *priors]

    @property
    def has_user_objects(self) -> bool:
        """Whether any of them is the user's."""
        keys = {"target", "integrand", "height_density"}
        return any(keys & entry.parameters.keys() for entry in self.entries)

    def _check_fit(self, place: str, slot: str, entry: Kind) -> None:
        if self.model.kind not in entry.fits and "python" not in (*entry.fits, self.model.kind):
            fitting = [name for name, kind in KINDS[slot].items() if self.model.kind in kind.fits]
            raise ValueError(
                f"{place}: {entry.kind} does not fit the model {self.model.kind};"
                f" use one of {', '.join(fitting)}"
            )

    def check_draws(self, method: str, level: float, interval: str) -> None:
        """Refuse an interval that would lose coverage because it ends beyond the draws."""
        needed = self.methods[method].draws_needed(level, interval, self.model.kind == "python")
        if self.draws < needed:
            raise StudyError(
                f"draws: {self.draws} are too few for the level {level} of method {method!r};"
                f" it takes draws = {needed} or more"
            )


StudySource = Study | Mapping[str, Any] | str | os.PathLike[str]

_PLAIN_MESSAGES = {
    "missing": "is missing; add it",
    "too_short": "needs at least one entry",
    "dict_type": "must be a table of named entries",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list of numbers",
}


def _describe(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    else:
        stated = error["msg"].replace("Input should", "must") + f", but is {error['input']!r}"
        message = _PLAIN_MESSAGES.get(error["type"], stated)
    keys = (key for key in error["loc"] if isinstance(key, str) and key != "[key]")
    place = ".".join(key if key.isprintable() and key else repr(key) for key in keys)
    return f"{place}: {message}" if place else message


def validated(table: type[Table], values: Mapping[str, Any]) -> Any:
    """An instance of `table`, or a `StudyError` with a line for each mistake."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        raise StudyError("\n".join(map(_describe, error.errors()))) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise StudyError("is larger than 1 MiB, so it is not a study file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StudyError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StudyError("is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"is not valid TOML: {error}") from None


def located_in(source: StudySource) -> contextlib.AbstractContextManager[None]:
    """Let refusals inside the block name the study's file, if it has one."""
    return located(source) if isinstance(source, str | os.PathLike) else contextlib.nullcontext()


def load_study(source: StudySource) -> Study:
    """A checked study, from the path of a TOML file or from a dictionary with the same keys."""
    if isinstance(source, Study):
        return source
    if isinstance(source, Mapping):
        return validated(Study, source)
    with located(source):
        study = validated(Study, _read_toml(Path(source)))
    for entry in study.entries:
        for value in entry.parameters.values():
            if isinstance(value, Reference):
                value.folder = Path(source).absolute().parent
    return study


def overridden(source: StudySource, **keys: Any) -> Study:
    """`load_study`, with other values for those of the keys that are not None."""
    study, given = load_study(source), {k: value for k, value in keys.items() if value is not None}
    return load_study(study.model_dump() | given) if given else study
