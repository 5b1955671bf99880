"""Whether a study continues the one in a folder, so that old and new rows belong together."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bvmjax.study import layout
from bvmjax.study.errors import StudyError
from bvmjax.study.spec import Study

Manifest = dict[str, Any]
_MAY_GROW = "Only more replications, another n or another method can be added"


def _first_difference(stored: Any, given: Any, place: str = "") -> str:
    if isinstance(stored, dict) and isinstance(given, dict):
        key = next(key for key in stored | given if stored.get(key) != given.get(key))
        return _first_difference(stored.get(key), given.get(key), f"{place}.{key}")
    if stored is None or given is None:
        return f"{place[1:]} is only in the {'new' if stored is None else 'stored'} one"
    return f"{place[1:]} is {json.dumps(stored)} there and {json.dumps(given)} now"


def check_continues(folder: Path, stored: Study, study: Study) -> None:
    """Refuse a study that changes or drops a cell of the stored one."""
    before, now = (
        each.model_dump(mode="json", exclude={"replications", "target_se"})
        for each in (stored, study)
    )
    now["methods"] = {
        name: now["methods"][name] for name in study.methods if name in stored.methods
    }
    if set(stored.n) <= set(study.n):
        now["n"] = before["n"]
    if before != now:
        raise StudyError(
            f"{folder}: holds a different study ({_first_difference(before, now)})."
            f" {_MAY_GROW}; for anything else use another folder"
        )


def check_folder(folder: Path, study: Study) -> Manifest | None:
    """The folder's manifest if this study continues it, None if it is free, or else an error."""
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder}: is a file; name a folder for the results")
    # In this order, since another shard may be writing the manifest and then the rest.
    own = (layout.ROWS, layout.SUMMARY, layout.SIZES)
    taken = [name for name in own if (folder / name).exists()]
    if not (folder / layout.MANIFEST).exists():
        if taken:
            raise StudyError(
                f"{folder}: holds {taken[0]} but no {layout.MANIFEST}; use another folder"
            )
        return None

    manifest, stored = layout.read_manifest(folder)
    check_continues(folder, stored, study)
    if study.replications < stored.replications:
        raise StudyError(
            f"{folder}: holds this study with {stored.replications} replications;"
            " ask for at least as many, or use another folder"
        )
    return manifest


def _partitions(manifest: Manifest) -> dict[str, list[dict[str, list]]]:
    """Before format 5, all methods began together."""
    methods = sorted(manifest["study"]["methods"])
    together = {n: [{"methods": methods, "sizes": each}] for n, each in manifest["sizes"].items()}
    return manifest.get("partitions", together)


def generations(manifest: Manifest | None, study: Study) -> dict[int, list[list[str]]]:
    """For each n, the names of the methods, grouped by when they came to it."""
    stored, found = _partitions(manifest) if manifest else {}, {}
    for n in study.n:
        earlier = [partition["methods"] for partition in stored.get(str(n), [])]
        new = sorted(set(study.methods).difference(*earlier))
        found[n] = [*earlier, new] if new else earlier
    return found


def check_resolved(folder: Path, manifest: Manifest, resolved: dict[str, Any]) -> None:
    """Refuse to add rows that would come from other data or another prior than the stored ones."""
    for method, values in resolved["covariances"].items():
        stored = manifest.get("covariances", {}).get(method, values)
        if not np.allclose(stored, values, rtol=1e-9, atol=0):
            raise StudyError(
                f"{folder}: the covariance of method {method!r} has changed since this study"
                " began; use another folder"
            )
    for module, digest in manifest.get("modules", {}).items():
        if resolved["modules"].get(module, digest) != digest:
            raise StudyError(
                f"{folder}: your module {module!r} has changed since this study began;"
                " restore it and put new objects in a new module, or use another folder"
            )
    for method, by_n in resolved["user_values"].items():
        for n, values in by_n.items():
            stored = manifest.get("user_values", {}).get(method, {}).get(n, values)
            if len(stored) != len(values) or not np.allclose(stored, values, rtol=1e-6, atol=1e-9):
                raise StudyError(
                    f"{folder}: your model, truth, prior or functionals give other values for"
                    f" method {method!r} than when this study began; use another folder"
                )
    for n, partitions in _partitions(manifest).items():
        planned = resolved["partitions"].get(n, partitions)[: len(partitions)]
        if [each["methods"] for each in planned] != [each["methods"] for each in partitions]:
            raise StudyError(f"{folder}: another run has just changed it; run this one again")
        if planned != partitions:
            raise StudyError(
                f"{folder}: was begun with other grids or numbers of bins than this version"
                " chooses; finish it with the version in its manifest, or use another folder"
            )
