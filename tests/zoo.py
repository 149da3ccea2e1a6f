"""Every algorithm, and one objective that can show any fault without compiling again."""

import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

ZOO = [
    ec.DE(24),
    ec.JADE(24),
    ec.SHADE(24, memory_size=5),
    ec.LSHADE(40),
    ec.JSO(40),
    ec.LSRTDE(40),
    ec.ES(40),
    ec.GA(40),
    ec.CMAES(),
    ec.SepCMAES(),
    ec.OpenES(24, sigma_decay=0.99),
    ec.PGPE(24),
    ec.SNES(),
    ec.ARS(24),
    ec.CRFMNES(),
    ec.Restart(ec.DE(16)),
    ec.IPOP(doublings=2),
    ec.BIPOP(doublings=3),
    ec.Portfolio(),
]
# In a loop of one's own, these need more than values.
LOCAL = [ec.LBFGS(4), ec.SQP(2), ec.BasinHopping(), ec.Memetic(ec.DE(16))]
# These need only values too, but take long to compile.
FRUGAL = [ec.Opening(), ec.Surrogate(), ec.QuasiNewton()]


def name_of(algorithm):
    return type(algorithm).__name__


def _cases(algorithms, *marks):
    """An algorithm's tests stay in one process, where they share compiled programs."""
    variant = {"JSO": [pytest.mark.slow]}  # it has LSHADE's step, but for some numbers
    return [
        pytest.param(
            a,
            id=name_of(a),
            marks=[pytest.mark.xdist_group(name_of(a)), *marks, *variant.get(name_of(a), [])],
        )
        for a in algorithms
    ]


every_algorithm = pytest.mark.parametrize("algorithm", _cases(ZOO))
with_local_search = pytest.mark.parametrize(
    "algorithm", _cases(ZOO) + _cases(LOCAL + FRUGAL, pytest.mark.slow)
)


def bowl(x, centre, unit, scale, offset, hole, filler, lower, upper):
    value = scale * jnp.sum(((x - centre) / unit) ** 2) + offset
    value = jnp.where(x[0] < hole, filler, value)
    # A call outside the box would win, and so be seen.
    return jnp.where(jnp.all((x >= lower) & (x <= upper)), value, -1e30)


def bowl_problem(
    centre=0.3, unit=1.0, scale=1.0, offset=0.0, hole=-np.inf, filler=np.nan, lower=-1.0, upper=1.0
):
    centre, unit, lower, upper = (np.ones(3) * value for value in (centre, unit, lower, upper))
    args = centre, unit, float(scale), float(offset), float(hole), float(filler), lower, upper
    return ec.Problem(bowl, ec.Box(lower, upper), args)
