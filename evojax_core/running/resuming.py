"""Going on from a state: that of a result, of a file, or of the user's own loop."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core import checks
from evojax_core.core.dtypes import NO_LIMIT
from evojax_core.core.ranking import Scores
from evojax_core.core.serialisation import introduce_to_flax, named_leaves
from evojax_core.core.state import State
from evojax_core.running.stopping import Budget
from evojax_core.storage.states import read_leaves

# These follow from the present call, or say something of the last generation alone.
_AFRESH = (".domain.", ".told.", ".failures", ".count", ".max_evals")


def given_leaves(state: Any, budget: Budget, x0: Any) -> dict[str, Any] | None:
    """The leaves of the argument `state` by name, once it is found fit to go on from."""
    if state is None:
        return None
    if x0 is not None:
        raise ValueError("Give either x0 or state. To move a state, use state.replace(mean=...).")
    if not isinstance(state, State | str | os.PathLike):
        raise TypeError(
            f"state must be fit.state, a state from tell, or a file from save; got a "
            f"{type(state).__name__}."
        )
    leaves = named_leaves(state) if isinstance(state, State) else read_leaves(state)
    if ".candidates" in leaves:
        raise ValueError("This state is between ask and tell. Give the one that tell returns.")
    if np.ndim(leaves[".nfev"]):
        raise ValueError("This is a stack of states. Give one of them.")
    if not checks.is_traced(leaves[".nfev"], budget):
        done = {
            "max_evals": int(leaves[".nfev"]),
            "max_generations": int(leaves[".generation"]) - 1,
        }
        for name, used in done.items():
            if (limit := getattr(budget, name)) is not None and limit <= used:
                raise ValueError(
                    f"{name} counts from the start of the run, and this state has had {used:,}. "
                    f"For {limit:,} more, give {name}={used + limit}."
                )
    return leaves


def fitted(leaves: dict[str, Any], like: State) -> dict[str, Any]:
    """Those of the leaves that a run takes over, in the dtypes of `like`, which is its own."""
    if like.objectives > 1:
        raise ValueError(
            "To go on from a front, give its points as x0, or store the run with out=."
        )
    wanted = named_leaves(like)
    names = {name for name in leaves.keys() | wanted.keys() if not name.startswith(_AFRESH)}
    # A loop of one's own tracks violations by default, and has no carry.
    names -= {n for n in names - wanted.keys() if n.endswith(("violation", "sigma_setting"))}
    if not any(name.startswith(".carry") for name in leaves):
        names -= {name for name in names if name.startswith(".carry")}
    for name in sorted(names):
        shapes = [each[name].shape if name in each else "absent" for each in (leaves, wanted)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"This state is of another algorithm or problem: state{name} is {shapes[0]}, and "
                f"would be {shapes[1]}. Give the algorithm that made it: algorithm=fit.algorithm."
            )
    kept = {name: leaves[name].astype(wanted[name].dtype) for name in names}
    if ".sigma_setting" in leaves:
        kept[".sigma_setting"] = leaves[".sigma_setting"].astype(like.best_row.dtype)
    kept[".failures"] = leaves[".failures"].sum().astype(np.int32)
    return kept


def taken_over(fresh: State, kept: dict[str, Any]) -> State:
    """A new state with the leaves that `fitted` gave."""
    kept = kept | {".failures": fresh.failures.at[0].set(kept[".failures"])}
    leaves = [kept.get(name, leaf) for name, leaf in named_leaves(fresh).items()]
    state = jax.tree.unflatten(jax.tree.structure(fresh), list(map(jnp.asarray, leaves)))
    return state.replace(sigma_setting=kept.get(".sigma_setting"))


def handed_on(state: State, rows: int, nfev: Any, setting: Any, xp: Any) -> State:
    """A run's state as the user gets it: without a budget, and for the algorithm's own `rows`."""
    introduce_to_flax()
    most = xp.where(nfev < NO_LIMIT, NO_LIMIT, np.iinfo(state.nfev.dtype).max)
    state = state.replace(
        max_evals=most.astype(state.nfev.dtype), nfev=nfev, candidates=None, sigma_setting=setting
    )
    if rows >= state.rows:
        return state
    told: Scores = state.told[:rows]
    failures = xp.where(xp.arange(rows) == 0, state.failures.sum(dtype=np.int32), np.int32(0))
    return state.replace(rows=rows, told=told, failures=failures, count=state.count.clip(0, rows))
