"""Posterior draws in the form that ArviZ reads."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
import xarray as xr

from bvmjax.core.forms import as_functional
from bvmjax.samplers import Sample


@eqx.filter_jit
def _values(functional: Callable, parameters: Any) -> jax.Array:
    return jax.vmap(lambda parameter: functional(parameter), -1)(parameters)


def _by_chain(name: str, values: Any, chains: int) -> xr.DataArray:
    own = values.shape[:-1]
    dims = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(len(own)))]
    stacked = np.moveaxis(np.asarray(values), -1, 0).reshape(chains, -1, *own)
    return xr.DataArray(stacked, list(map(np.arange, stacked.shape)), dims)


def to_datatree(sample: Sample, functionals: Mapping[str, Callable] | None = None) -> xr.DataTree:
    """A tree whose `posterior` has the parameter's fields and these named functionals.

    The sample's diagnostics and `reliable` become its attributes.
    """
    if sample.reliable.ndim:
        raise ValueError("this is a batch of samples; take one with jax.tree.map")
    variables = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "parameter": values
        for path, values in jax.tree.leaves_with_path(sample.parameters)
    }
    for name, functional in (functionals or {}).items():
        if name in ("chain", "draw", *variables):
            raise ValueError(f"the draws already use the name {name!r}; choose another")
        with jax.enable_x64(True):
            variables[name] = _values(as_functional(functional), sample.parameters)
    attributes = {name: float(value) for name, value in sample.diagnostics.items()}
    posterior = xr.Dataset(
        {name: _by_chain(name, values, sample.chains) for name, values in variables.items()},
        attrs={"inference_library": "bvmjax", "reliable": int(sample.reliable), **attributes},
    )
    return xr.DataTree.from_dict({"posterior": posterior})
