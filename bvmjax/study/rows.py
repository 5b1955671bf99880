"""From a kernel's results to the rows that are stored."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bvmjax.study import layout
from bvmjax.study.spec import Study


def _size_columns(
    sizes: np.ndarray, probabilities: np.ndarray | None, count: int
) -> dict[str, Any]:
    if probabilities is None:
        return {"size": np.full(count, float(sizes[0]))}
    probabilities = probabilities.reshape(count, -1)
    kept = probabilities >= layout.LEAST_SIZE_PROBABILITY
    offsets = np.append(0, kept.sum(axis=1).cumsum())
    return {
        "size": probabilities @ sizes,
        "sizes": pa.ListArray.from_arrays(offsets, sizes[kept.nonzero()[1]]),
        "size_probabilities": pa.ListArray.from_arrays(offsets, probabilities[kept]),
    }


def _table_columns(tables: np.ndarray) -> dict[str, Any]:
    """From arrays of points and scores, where a row has one."""
    first = tables.ravel()[: layout.TABLED_REPLICATIONS * tables.shape[1]]
    kind = pa.list_(pa.float64())
    return {
        name: pa.concat_arrays(
            [
                pa.array([each[part].tolist() if np.ndim(each) else None for each in first], kind),
                pa.nulls(tables.size - first.size, kind),
            ]
        )
        for part, name in enumerate(layout.TABLE_COLUMNS)
    }


def tabulate(
    study: Study,
    method: str,
    n: int,
    sizes: tuple[int, ...],
    indices: range,
    results: dict[str, np.ndarray],
) -> pa.Table:
    """For results with the axes (replication, functional), and a prior of these sizes."""
    functionals, results = np.array(list(study.functionals), object), dict(results)
    count = len(indices) * functionals.size
    columns = {
        "method": pa.repeat(method, count),
        "functional": pa.array(functionals).take(np.arange(count) % functionals.size),
        "n": pa.repeat(n, count),
        "replication": np.arange(indices.start, indices.stop).repeat(functionals.size),
        **_size_columns(np.array(sizes), results.pop("size_probabilities", None), count),
    }
    for name, values in results.items():
        if name in layout.DELTA_COLUMNS:
            offsets = values.shape[2] * np.arange(count + 1)
            columns[name] = pa.ListArray.from_arrays(offsets, values.ravel())
        elif name == "table":
            columns |= _table_columns(values)
        elif name in ("lower", "upper"):
            for position, level in enumerate(study.levels):
                columns[layout.end_column(name, level)] = values[..., position].ravel()
        else:
            columns[name] = values.ravel()
    schema = layout.row_schema(study.levels)
    absent = {each.name: pa.nulls(count, each.type) for each in schema if each.name not in columns}
    return pa.table(columns | absent, schema)


def as_parquet(study: Study, table: pa.Table) -> bytes:
    """The content of a chunk's file."""
    # Dictionaries would be built, then dropped, for columns whose values never repeat.
    varying = {"replication", "mean", "sd", "probability_below", *layout.end_columns(study.levels)}
    repeated, sink = sorted(set(table.column_names) - varying), pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=repeated, write_page_checksum=True)
    return sink.getvalue().to_pybytes()
