"""Lennard-Jones clusters, against shapes whose energy is known."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import pdist

import evojax_core as ec
from evojax_core.command.listing import listing

BOND = 2 ** (1 / 6)  # the distance at which a pair has its lowest energy, -1


def cluster(atoms):
    return ec.problems.get("lennard_jones", 3 * atoms)


def energy(positions):
    with jax.enable_x64():
        return float(jax.jit(cluster(len(positions)).fn)(positions.ravel()))


@pytest.mark.parametrize("atoms", [2, 3, 4])
def test_every_pair_of_a_simplex_is_at_its_best(atoms):
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) * BOND / 8**0.5
    assert cluster(atoms).optimum == -atoms * (atoms - 1) / 2
    assert energy(corners[:atoms]) == pytest.approx(cluster(atoms).optimum, abs=1e-12)


def test_the_icosahedron_is_the_optimum_of_13_atoms():
    golden = (1 + 5**0.5) / 2
    shell = [np.roll([0, a, b * golden], k) for a in (-1, 1) for b in (-1, 1) for k in range(3)]
    shape, problem = np.array([[0, 0, 0], *shell]), cluster(13)
    best = minimize_scalar(lambda scale: energy(scale * shape), bounds=(0.5, 0.7))
    assert problem.optimum == -44.326801 == pytest.approx(best.fun, abs=1e-6)
    assert (abs(best.x * shape).ravel() < problem.space.upper).all()


def test_the_energy_is_a_sum_over_pairs():
    positions = np.random.default_rng(0).uniform(-3, 3, (9, 3))
    r = pdist(positions)
    assert energy(positions) == pytest.approx(4 * np.sum(r**-12 - r**-6), rel=1e-12)


@pytest.mark.parametrize("dtype,resolved", [("float32", 0.004), ("float64", 1e-21)])
def test_the_gradient_is_finite_wherever_the_energy_is(dtype, resolved):
    r = np.append(0, np.geomspace(1e-30, 1, 3000))
    x = np.zeros((len(r), 9), dtype)
    x[:, 3], x[:, 7] = r, 1
    with jax.enable_x64(dtype == "float64"):
        f, gradient = map(np.asarray, jax.jit(jax.vmap(jax.value_and_grad(cluster(3).fn)))(x))
    assert f[0] == np.inf and not np.isnan(f).any() and np.isfinite(f[r >= resolved]).all()
    assert np.isfinite(gradient).all()
    assert gradient[-1, 3] == pytest.approx(-24 + 24 / 2**4 - 48 / 2**7)


def test_optima_and_bounds():
    optima = {atoms: cluster(atoms).optimum for atoms in range(2, 111)}
    assert [optima[atoms] for atoms in (19, 26, 38)] == [-72.659782, -108.315616, -173.928427]
    assert (np.diff(list(optima.values())) <= -2).all() and cluster(111).optimum is None
    assert (cluster(8).space.upper == 1.5).all() and (cluster(8).space.lower == -1.5).all()


@pytest.mark.parametrize("dim,message", [(10, "multiple of 3"), (3, "at least 6"), (6000, "most")])
def test_bad_dims(dim, message):
    with pytest.raises(ValueError, match=message):
        ec.problems.get("lennard_jones", dim)


def test_selection_and_listing_keep_to_whole_atoms():
    assert cluster(2).tags == ("cluster", "scalable")
    assert [problem.dim for problem in ec.problems.select("cluster")] == [30]
    assert "lennard_jones" not in [p.name for p in ec.problems.select("scalable", dims=[10])]
    with pytest.raises(ValueError, match="multiple of 3"):
        ec.problems.select("cluster", dims=[10])
    assert "3n (here 9)" in listing()


@pytest.mark.slow
def test_a_search_finds_the_tetrahedron():
    assert ec.minimize(cluster(4), target=-5.999).fun == pytest.approx(-6, abs=1e-3)
