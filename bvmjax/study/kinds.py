"""The kinds that a study file can name, with their keys and the classes that they stand for.

The classes check the values of their own parameters. They are named here and not imported, so
a mistake in a key is reported before JAX loads.
"""

import pkgutil
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializeAsAny,
    StrictBool,
    create_model,
    model_validator,
)

from bvmjax.study.errors import unknown
from bvmjax.study.fields import Real, Table, Whole, fold_keys, one_of
from bvmjax.study.rules import Concentration, ConcentrationRule, Size
from bvmjax.study.user_code import OptionalUserObject, UserObject, is_object


class Kind(Table):
    """One entry `{ kind = "...", ... }`."""

    stands_for: ClassVar[str]
    fits: ClassVar[tuple[str, ...]]
    """The kinds of model that it belongs to."""

    kind: str

    @property
    def parameters(self) -> dict[str, Any]:
        """Every key but `kind` that has a value."""
        return {key: value for key, value in self if key != "kind" and value is not None}

    @property
    def structure(self) -> str:
        """Of a prior: "conjugate", "random" if its size is, "process" or "general"."""
        return "process" if "grid" in type(self).model_fields else "conjugate"

    def builder(self) -> Any:
        """The class."""
        return pkgutil.resolve_name(f"bvmjax.{self.stands_for}")

    def build(self) -> Any:
        """The object, for a kind whose keys hold no rules."""
        return self.builder()(**self.parameters)


class Sized(Kind):
    """A prior whose size is fixed, Poisson, or drawn with given weights."""

    size: Size | None = None
    rate: Annotated[Real, Field(gt=0, le=1e6)] | None = None
    weights: tuple[Annotated[Real, Field(ge=0)], ...] | None = None
    dyadic: StrictBool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.size, self.rate, self.weights].count(None) != 2:
            raise ValueError("needs exactly one of the keys size, rate and weights")
        if self.size is not None and self.dyadic:
            raise ValueError("dyadic is for a random size; remove it, or replace size by rate")
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        parameters = super().parameters
        if self.size is not None:
            del parameters["dyadic"]
        return parameters

    @property
    def structure(self) -> str:
        return "random" if self.size is None else "conjugate"


class Stepped(Sized):
    """Step functions, whose heights may have the user's density."""

    bound: Real
    width: Annotated[Real, Field(gt=0, le=100)] = 4.0
    height_density: OptionalUserObject = None

    @model_validator(mode="after")
    def _fixed_unless_uniform(self) -> Self:
        if self.height_density is not None and self.size is None:
            raise ValueError("height_density needs a fixed size; replace rate or weights by size")
        return self

    @property
    def structure(self) -> str:
        return super().structure if self.height_density is None else "general"


class Python(Kind):
    """The user's object. Every other key is an argument of it, and keeps its letter case."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]
    fits: ClassVar[tuple[str, ...]] = ("python",)

    target: UserObject

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> dict[str, Any]:
        return {k.lower() if k.lower() in cls.model_fields else k: v for k, v in value.items()}

    @property
    def arguments(self) -> dict[str, Any]:
        """Those keys."""
        return dict(self.model_extra or {})

    @property
    def parameters(self) -> dict[str, Any]:
        return {"target": self.target}

    @property
    def structure(self) -> str:
        return "general"


class Parametric(Kind):
    """Müller and Norets' prior."""

    coefficient_sd: Annotated[Real, Field(gt=0, le=1e15)] = 10.0
    log_sd: Real = 10.0

    @property
    def structure(self) -> str:
        return "general"


def _kind(
    fits: str | tuple[str, ...], target: str, base: type[Kind] = Kind, **keys: Any
) -> type[Kind]:
    fields: dict[str, Any] = {
        key: declared if isinstance(declared, tuple) else (declared, ...)
        for key, declared in keys.items()
    }
    kind = create_model(target.partition(":")[2], __base__=base, **fields)
    kind.fits, kind.stands_for = (fits,) if isinstance(fits, str) else fits, target
    return kind


def _process(name: str, **keys: Any) -> type[Kind]:
    return _kind("density", f"priors:{name}", **keys, grid=(Size | None, None))


SEMIPARAMETRIC = ("student_t_location", "student_t_regression", "weibull_regression")
_SCALE, _SKEW, _INTEREST = (Real, 1.0), (Real, 0.0), (tuple[Whole, ...] | None, None)
_BETA = (tuple[Real, ...], ...)
_Weight = Annotated[str, one_of("weight", "stationary", "truth")]

KINDS: dict[str, dict[str, type[Kind]]] = {
    "model": {
        "white_noise": _kind("white_noise", "models:WhiteNoise"),
        "density": _kind("density", "models:Density"),
        "autoregression": _kind(
            "autoregression", "models:Autoregression", start=(Real | None, None)
        ),
        "student_t_location": _kind("student_t_location", "models:StudentTLocation", nu=Real),
        "student_t_regression": _kind(
            "student_t_regression", "models:StudentTRegression", interest=_INTEREST
        ),
        "weibull_regression": _kind(
            "weibull_regression", "models:WeibullRegression", interest=_INTEREST
        ),
        "python": Python,
    },
    "truth": {
        "power_sequence": _kind("white_noise", "truths:PowerSequence", decay=Real, scale=_SCALE),
        "linear_density": _kind("density", "truths:LinearDensity", slope=Real),
        "sine_density": _kind("density", "truths:SineDensity", amplitude=Real),
        "rough_density": _kind("density", "truths:RoughDensity", smoothness=Real),
        "tanh_map": _kind("autoregression", "truths:TanhMap", scale=_SCALE),
        "sine_map": _kind("autoregression", "truths:SineMap", scale=_SCALE),
        "skew_t_location": _kind(
            "student_t_location", "truths:SkewTLocation", nu=Real, local_skew=_SKEW
        ),
        "skew_t_regression": _kind(
            "student_t_regression",
            "truths:SkewTRegression",
            beta=_BETA,
            nu=Real,
            sd=_SCALE,
            local_skew=_SKEW,
        ),
        "weibull_regression": _kind(
            "weibull_regression", "truths:WeibullRegression", beta=_BETA, shape=Real
        ),
        "python": Python,
    },
    "functional": {
        "squared_norm": _kind("white_noise", "functionals:SquaredNorm"),
        "linear_sequence": _kind("white_noise", "functionals:LinearSequence", decay=Real),
        "coefficient": _kind(
            ("white_noise", *SEMIPARAMETRIC), "functionals:Coefficient", index=Whole
        ),
        "moment": _kind("density", "functionals:Moment", order=Real),
        "cdf": _kind("density", "functionals:Cdf", at=Real),
        "haar_series": _kind("density", "functionals:HaarSeries", alpha=Real),
        "negative_entropy": _kind("density", "functionals:NegativeEntropy"),
        "square_root": _kind("density", "functionals:SquareRoot"),
        "power": _kind("density", "functionals:Power", exponent=Real),
        "integral": _kind(
            "density", "functionals:Integral", integrand=UserObject, nodes=(Whole | None, None)
        ),
        "weighted_norm": _kind(
            "autoregression", "functionals:WeightedNorm", weight=(_Weight, "stationary")
        ),
        "python": Python,
    },
    "prior": {
        "gaussian_sieve": _kind("white_noise", "priors:GaussianSieve", decay=Real, size=Size),
        "uniform_sieve": _kind(
            "white_noise", "priors:UniformSieve", decay=Real, bound=Real, size=Size
        ),
        "laplace_sieve": _kind("white_noise", "priors:LaplaceSieve", decay=Real, size=Size),
        "student_sieve": _kind(
            "white_noise", "priors:StudentSieve", decay=Real, nu=Real, size=Size
        ),
        "histogram": _kind(
            "density",
            "priors:Histogram",
            Sized,
            concentration=(Concentration, ConcentrationRule.model_construct()),
        ),
        "brownian": _process("Brownian", scale=_SCALE),
        "riemann_liouville": _process("RiemannLiouville", alpha=Real, scale=_SCALE),
        "matern": _process("Matern", nu=Real, length_scale=Real, scale=_SCALE),
        "squared_exponential": _process("SquaredExponential", length_scale=Real, scale=_SCALE),
        "gaussian_process": _process("GaussianProcess", covariance=UserObject),
        "steps": _kind("autoregression", "priors:Steps", Stepped),
        "muller_norets": _kind(SEMIPARAMETRIC, "priors:MullerNorets", Parametric),
        "python": Python,
    },
}


def _reader(slot: str) -> BeforeValidator:
    kinds = KINDS[slot]

    def read(value: Any) -> Kind:
        if is_object(value):
            value = {"kind": "python", "target": value}
        example = value if isinstance(value, str) else next(iter(kinds))
        table = fold_keys(value, f'{{ kind = "{example}" }}')
        if "kind" not in table:
            raise ValueError(f"needs the key 'kind' (valid: {', '.join(kinds)})")
        name = str(table["kind"]).lower()
        if name not in kinds:
            raise unknown("kind", table["kind"], kinds)
        keys = value if kinds[name] is Python else table
        return kinds[name].model_validate({**keys, "kind": name})

    return BeforeValidator(read)


ModelKind = Annotated[SerializeAsAny[Kind], _reader("model")]
TruthKind = Annotated[SerializeAsAny[Kind], _reader("truth")]
FunctionalKind = Annotated[SerializeAsAny[Kind], _reader("functional")]
PriorKind = Annotated[SerializeAsAny[Kind], _reader("prior")]
