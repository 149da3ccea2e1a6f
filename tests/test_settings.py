import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.core.settings import build, describe
from tests.conftest import output_of, spawn
from tests.zoo import with_local_search


@pytest.mark.parametrize(
    "make,message",
    [
        (lambda: ec.DE(CR=7), r"CR must be in \[0, 1\], got 7"),
        (lambda: ec.DE(F=-3), r"F must be in \[0, 2\], got -3"),
        (lambda: ec.DE(F=float("nan")), "F must be in"),
        (lambda: ec.DE(F="0.5"), "F must be a number"),
        (lambda: ec.DE(F=(0.9, 0.1)), "must rise"),
        (lambda: ec.DE(popsize=9), "Did you mean 'pop_size'"),
        (lambda: ec.DE(cr=0.9), "Did you mean 'CR'"),
        (lambda: ec.DE(pop_size=10.5), "pop_size must be a whole number"),
        (lambda: ec.DE(pop_size=3), "at least 4"),
        (lambda: ec.DE(pop_size=5, strategy="rand/2/bin"), "at least 6"),
        (lambda: ec.DE(strategy="rand1bin"), "Did you mean 'rand/1/bin'"),
        (lambda: ec.DE(repair="reflekt"), "Did you mean 'reflect'"),
        (lambda: ec.ES(pop_size=5, mu=9, scheme="comma"), "at least mu, 9"),
        (lambda: ec.GA(pop_size=2, elites=2), "at least 3"),
        (lambda: ec.GA(mutation={"name": "gaussian", "sgima": 1}), "Did you mean 'sigma'"),
        (lambda: ec.GA().replace(**{"selection.size": 0}), "size must be at least 1"),
        (lambda: ec.CMAES(pop_size=3), "at least 4"),
        (lambda: ec.CMAES(sigma=0), r"sigma must be in \(0, inf\)"),
        (lambda: ec.OpenES(pop_size=7), "even"),
        (lambda: ec.IPOP(ec.DE()), "Restart takes any"),
        (lambda: ec.stack([ec.DE(10), ec.DE(20)]), "Only numbers may differ"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_settings_are_immutable_values():
    de = ec.DE(F=1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        de.F = 0.3
    assert de == ec.DE(F=1.0) and hash(de) == hash(ec.DE(F=1.0))
    assert de.replace(F=0.3) == ec.DE(F=0.3) != de


def test_tree_operations_skip_validation():
    assert jax.tree.map(lambda number: number * 100, ec.DE()).CR == 90
    assert jax.eval_shape(lambda de: de, ec.DE()).F.shape == ()
    assert jax.vmap(lambda F: ec.DE(F=F))(jnp.ones(3)).F.shape == (3,)


def test_stacks_nest_and_keep_every_digit():
    grid = ec.stack([ec.stack([ec.DE(F=F, CR=CR) for CR in (0.1, 0.9)]) for F in (0.3, 0.7)])
    np.testing.assert_array_equal(grid.F, [[0.3, 0.3], [0.7, 0.7]])
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        grid.init(jax.random.key(0), ec.Box(0, 1, 2))


@with_local_search
def test_a_description_builds_the_same_algorithm(algorithm):
    assert build("algorithm", describe(algorithm), ALGORITHMS) == algorithm


def test_import_loads_no_analysis_or_command_library():
    code = "import sys, evojax_core; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(output_of(spawn("-c", code)).split())
    assert "jax" in loaded
    assert not loaded & {"xarray", "pandas", "matplotlib", "typer", "rich", "h5py", "optax"}
