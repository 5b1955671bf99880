"""The kinds that a study file can name, with their keys and the classes that they stand for.

The classes check the values of their own parameters. They are named here and not imported, so
a mistake in a key is reported before JAX loads.
"""

import pkgutil
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, SerializeAsAny, create_model

from bvmjax.study.errors import unknown
from bvmjax.study.fields import Real, Table, fold_keys
from bvmjax.study.rules import Concentration, ConcentrationRule, Size


class Kind(Table):
    """One entry `{ kind = "...", ... }`."""

    target: ClassVar[str]
    fits: ClassVar[str]
    """The kind of the model that it belongs to."""

    kind: str

    @property
    def parameters(self) -> dict[str, Any]:
        """Every key but `kind`, with its value."""
        return {key: value for key, value in self if key != "kind"}

    def build(self, **resolved: Any) -> Any:
        """The object, with rules replaced by their `resolved` values."""
        return pkgutil.resolve_name(f"bvmjax.{self.target}")(**self.parameters | resolved)


def _kind(fits: str, target: str, **keys: Any) -> type[Kind]:
    fields: dict[str, Any] = {
        key: declared if isinstance(declared, tuple) else (declared, ...)
        for key, declared in keys.items()
    }
    kind = create_model(target.partition(":")[2], __base__=Kind, **fields)
    kind.fits, kind.target = fits, target
    return kind


KINDS: dict[str, dict[str, type[Kind]]] = {
    "model": {
        "white_noise": _kind("white_noise", "models:WhiteNoise"),
        "density": _kind("density", "models:Density"),
    },
    "truth": {
        "power_sequence": _kind(
            "white_noise", "truths:PowerSequence", decay=Real, scale=(Real, 1.0)
        ),
        "linear_density": _kind("density", "truths:LinearDensity", slope=Real),
        "sine_density": _kind("density", "truths:SineDensity", amplitude=Real),
        "rough_density": _kind("density", "truths:RoughDensity", smoothness=Real),
    },
    "functional": {
        "squared_norm": _kind("white_noise", "functionals:SquaredNorm"),
        "linear_sequence": _kind("white_noise", "functionals:LinearSequence", decay=Real),
        "moment": _kind("density", "functionals:Moment", order=Real),
        "cdf": _kind("density", "functionals:Cdf", at=Real),
        "negative_entropy": _kind("density", "functionals:NegativeEntropy"),
        "square_root": _kind("density", "functionals:SquareRoot"),
        "power": _kind("density", "functionals:Power", exponent=Real),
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
            size=Size,
            concentration=(Concentration, ConcentrationRule.model_construct()),
        ),
    },
}


def _reader(slot: str) -> BeforeValidator:
    kinds = KINDS[slot]

    def read(value: Any) -> Kind:
        example = value if isinstance(value, str) else next(iter(kinds))
        table = fold_keys(value, f'{{ kind = "{example}" }}')
        if "kind" not in table:
            raise ValueError(f"needs the key 'kind' (valid: {', '.join(kinds)})")
        name = str(table["kind"]).lower()
        if name not in kinds:
            raise unknown("kind", table["kind"], kinds)
        return kinds[name].model_validate(table | {"kind": name})

    return BeforeValidator(read)


ModelKind = Annotated[SerializeAsAny[Kind], _reader("model")]
TruthKind = Annotated[SerializeAsAny[Kind], _reader("truth")]
FunctionalKind = Annotated[SerializeAsAny[Kind], _reader("functional")]
PriorKind = Annotated[SerializeAsAny[Kind], _reader("prior")]
