"""Folders of format version 1, which release 0.1.0 wrote.

They record neither the algorithm's code nor which cell a tile belongs to. So their runs are adopted
only if a sample of them can be repeated, and they are labelled from what the manifest does say.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.core.settings import build, describe, fields
from evojax_core.core.stop import Stop
from evojax_core.engines import devices
from evojax_core.engines.engine import Halt, Tile
from evojax_core.running.request import Request
from evojax_core.storage.files import StorageError
from evojax_core.storage.manifest import different_experiment, refuse_if_different
from evojax_core.sweeps.design import leaf_names
from evojax_core.sweeps.experiment import Experiment, Group
from evojax_core.sweeps.folder import Call, Stored, Variant, own_files, read_stored


def _tiles(folder: Path) -> Iterator[Stored]:
    return (read_stored(path, "tile") for path in own_files(folder, "tile"))


def _old_name(group: Group) -> str:
    """How version 1 named a variant: a hash of its settings, with zeros for the numbers."""
    settings = json.dumps(describe(jax.tree.map(lambda _: 0, group.algorithm)))
    text = np.asarray(settings.replace(', "shaping": null', ""))  # which version 1 did not have
    return hashlib.sha256(b"U()" + text.tobytes()).hexdigest()[:32]


def adopted_variants(folder: Path, stored: dict[str, Any], experiment: Experiment) -> list[Variant]:
    """The experiment's variants under their old names, or an error if the folder is another's."""
    keys = stored.keys() - {"objective", "data"}  # those hashes are made otherwise now
    identity = experiment.identity()
    refuse_if_different(folder, *({k: each.get(k) for k in keys} for each in (stored, identity)))
    shortest: dict[str, tuple[int, Stored, int]] = {}
    for tile in _tiles(folder):
        slot = int(tile.arrays["nfev"].argmin())
        entry = int(tile.arrays["nfev"][slot]), tile, slot
        shortest[tile.variant] = min(shortest.get(tile.variant, entry), entry, key=lambda e: e[0])
    groups = [(_old_name(group), group) for group in experiment.groups]
    if shortest.keys() - dict(groups).keys():
        raise different_experiment(
            folder, "release 0.1.0 made it, with sizes or variants that this grid lacks"
        )
    for name, group in groups:
        if name in shortest and not _repeats(experiment.request, group, *shortest[name][1:]):
            raise different_experiment(
                folder, "release 0.1.0 made it, and this call does not repeat its runs"
            )
    return [
        dataclasses.replace(experiment.variant(group), name=name)
        for name, group in groups
        if name in shortest
    ]


def _repeats(request: Request, group: Group, tile: Stored, slot: int) -> bool:
    device, rows = devices.local_devices()[0], slice(slot, slot + 1)
    job = group.job
    if (objective := job.objective) is not None:  # a long run repeats only with its own rounding
        rewriting = dataclasses.replace(objective.rewriting, may_be_exact=False)
        job = job.replace(objective=objective.replace(rewriting=rewriting))
    engine = request.engine(job, group.adapted, runs=1, streams=1)
    engine.prepare(device)
    run, until = Tile(tile.numbers[rows], tile.keys[rows]), int(tile.arrays["nit"][slot]) + 1
    first = engine.advance(run, 1, device, Halt())["fun"]
    again = engine.advance(run, until, device, Halt())
    # A value near zero is what is left of larger terms, and has their rounding errors.
    slack = {"fun": 1000 * np.finfo(first.dtype).eps * np.nan_to_num(abs(first), posinf=0)}
    return all(
        np.allclose(again[name], tile.arrays[name][rows], 1e-9, slack.get(name, 0), equal_nan=True)
        for name in ("x", "fun", "nfev", "violation")
    )


def must_stay_as_it_is(folder: Path, experiment: Experiment) -> bool:
    """Release 0.1.0 called some runs converged too soon, so no new run may join such runs."""
    if not any((tile.arrays["stop"] == Stop.converged).any() for tile in _tiles(folder)):
        return False
    if not experiment.finished.all():
        raise StorageError(
            f"{folder} has runs that release 0.1.0 ended as converged. They would go on for longer "
            "now, so new runs cannot join them. They still open with load_results. Use another "
            "folder for more."
        )
    return True


def reconstructed_call(folder: Path, stored: dict[str, Any], attrs: dict[str, Any]) -> Call:
    """A call that labels the folder's tiles. `attrs` are those of its results, if it has any."""
    columns, variants, runs, size = _columns(stored), {}, 1, len(stored["space"].get("lower", []))
    for tile in _tiles(folder):
        runs, size = max(runs, int(tile.keys[:, 1].max()) + 1), tile.arrays["x"].shape[1]
        for numbers, _ in tile.cells():
            # A size or a variant is stored only as a hash, which has to serve as its label.
            label = f"variant {tile.variant[:6]}" + ("" if columns else f" {numbers.tolist()}")
            labels = {name: label for name in stored["grid"] if name not in columns}
            variant = Variant(tile.variant, tile.variant, labels, columns, numbers.tolist())
            variants[tile.variant, numbers.tobytes()] = variant
    problem: dict[str, Any] = {
        "name": "objective",
        "optimum": None,
        "solutions": None,
        "tags": [],
        "recipe": {},
    }
    problem |= {key: stored[key] for key in ("space", "maximize", "noisy")}
    settings = {key: stored[key] for key in ("budget", "x0", "history", "dtype", "seed")}
    settings |= {"problem": problem, "algorithm": stored["algorithm"], "grid": {}}
    attrs = {
        "format_version": 1,
        "problem": problem["name"],
        **{key: stored[key] for key in ("seed", "dtype", "device")},
        "versions": json.dumps({"evojax_core": "0.1.0", "jax": stored["jax"]}),
        "settings": json.dumps(settings),
        "notes": "",
    } | attrs
    axes: dict[str, Any] = {name: (name, []) for name in stored["grid"]}
    return Call(axes, runs, sorted(variants.values(), key=lambda v: v.numbers), size, attrs)


def _columns(stored: dict[str, Any]) -> dict[str, int]:
    """Where the grid's numeric settings stand among a run's numbers, as far as can be told."""
    try:
        algorithm = build("algorithm", stored["algorithm"], ALGORITHMS)
    except TypeError, ValueError:  # it has code of the user's
        return {}
    for name in stored["grid"]:
        with contextlib.suppress(TypeError, ValueError):  # one whose default is None has no place
            algorithm = algorithm.replace(**{name: 0.5})
    columns = {name: i for i, name in enumerate(leaf_names(algorithm)) if name in stored["grid"]}
    # Another operator may bring more numbers, which would move the rest.
    others = [
        fields(algorithm)[name.split(".")[0]] for name in stored["grid"] if name not in columns
    ]
    return columns if all(field.metadata.get("static") for field in others) else {}
