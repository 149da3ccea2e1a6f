"""Clusters of atoms, whose number of local minima grows exponentially with their size."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.problems.registry import ENTRIES, Entry

# The lowest known energy for each number of atoms, from the Cambridge Cluster Database, which
# keeps the table of Wales and Doye (1997) up to date.
_LOWEST_ENERGIES = {
    2: -1.000000, 3: -3.000000, 4: -6.000000, 5: -9.103852, 6: -12.712062,
    7: -16.505384, 8: -19.821489, 9: -24.113360, 10: -28.422532, 11: -32.765970,
    12: -37.967600, 13: -44.326801, 14: -47.845157, 15: -52.322627, 16: -56.815742,
    17: -61.317995, 18: -66.530949, 19: -72.659782, 20: -77.177043, 21: -81.684571,
    22: -86.809782, 23: -92.844472, 24: -97.348815, 25: -102.372663, 26: -108.315616,
    27: -112.873584, 28: -117.822402, 29: -123.587371, 30: -128.286571, 31: -133.586422,
    32: -139.635524, 33: -144.842719, 34: -150.044528, 35: -155.756643, 36: -161.825363,
    37: -167.033672, 38: -173.928427, 39: -180.033185, 40: -185.249839, 41: -190.536277,
    42: -196.277534, 43: -202.364664, 44: -207.688728, 45: -213.784862, 46: -220.680330,
    47: -226.012256, 48: -232.199529, 49: -239.091864, 50: -244.549926, 51: -251.253964,
    52: -258.229991, 53: -265.203016, 54: -272.208631, 55: -279.248470, 56: -283.643105,
    57: -288.342625, 58: -294.378148, 59: -299.738070, 60: -305.875476, 61: -312.008896,
    62: -317.353901, 63: -323.489734, 64: -329.620147, 65: -334.971532, 66: -341.110599,
    67: -347.252007, 68: -353.394542, 69: -359.882566, 70: -366.892251, 71: -373.349661,
    72: -378.637253, 73: -384.789377, 74: -390.908500, 75: -397.492331, 76: -402.894866,
    77: -409.083517, 78: -414.794401, 79: -421.810897, 80: -428.083564, 81: -434.343643,
    82: -440.550425, 83: -446.924094, 84: -452.657214, 85: -459.055799, 86: -465.384493,
    87: -472.098165, 88: -479.032630, 89: -486.053911, 90: -492.433908, 91: -498.811060,
    92: -505.185309, 93: -510.877688, 94: -517.264131, 95: -523.640211, 96: -529.879146,
    97: -536.681383, 98: -543.665361, 99: -550.666526, 100: -557.039820, 101: -563.411308,
    102: -569.363652, 103: -575.766131, 104: -582.086642, 105: -588.266501, 106: -595.061072,
    107: -602.007110, 108: -609.033011, 109: -615.411166, 110: -621.788224,
}  # fmt: skip


def lennard_jones(x: Array) -> Array:
    """The energy 4 * sum(r^-12 - r^-6) over all pairs of atoms. `x` holds x, y, z for each in turn.

    The derivative overflows before the energy does. So that the gradient is finite wherever the
    energy is, two atoms that all but coincide (r < 0.004 in float32) have an infinite energy.
    """
    squared = jnp.asarray(
        sum((axis[:, None] - axis[None]) ** 2 for axis in jnp.reshape(x, (-1, 3)).T)
    )
    largest = float(jnp.finfo(jnp.result_type(squared, 1.0)).max)
    touching = squared < 4 * largest ** (-1 / 7)  # the derivative by r^2 grows as (r^2)^-7
    # The diagonal is masked before the division as well as after it, or its gradient would be NaN.
    attraction = (1 / jnp.where(touching, 1, squared)) ** 3
    contact = jnp.where(jnp.eye(len(squared), dtype=bool), 0, jnp.inf)
    # The table holds each pair twice.
    return 2 * jnp.sum(jnp.where(touching, contact, attraction * (attraction - 1)))


def _cluster(dim: int, seed: int) -> Problem:
    atoms = dim // 3
    half_width = 0.75 * atoms ** (1 / 3)
    box = Box(-half_width, half_width, dim)
    return Problem(lennard_jones, box, optimum=_LOWEST_ENERGIES.get(atoms))


ENTRIES["lennard_jones"] = Entry(_cluster, ("cluster", "scalable"), None, least_dim=6, dim_step=3)
