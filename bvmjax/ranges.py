"""The largest sizes, which a study file is checked against before JAX is loaded."""

OBSERVATIONS = 10**8
"""Where single ones are simulated."""
TRANSITIONS = 10**9
COEFFICIENTS = 10**9
"""Or bins, in a prior of fixed size."""
GRID = 2**12
BROWNIAN_GRID = 2**18
ONE_STEP_OBSERVATIONS = 10**6
"""Where every draw weighs each of them."""
