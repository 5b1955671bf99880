"""A study whose names would be markup or formulas in every format."""

from tests.studies import sieve, white_noise

METHODS = ("=<script>alert(1)</script> & $x^2$ |", r"_[β] \input{x} 5% ~#--*a*`")
FUNCTIONAL = '<i>"norm"</i> $'


def hostile_study():
    methods = [{"prior": sieve(decay=decay, size=40)} for decay in (0.25, 1.0)]
    return white_noise(
        n=[500, 1000],
        replications=400,
        functionals={FUNCTIONAL: {"kind": "squared_norm"}},
        methods=dict(zip(METHODS, methods, strict=True)),
    )
