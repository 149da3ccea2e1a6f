"""In a Python loop, states travel packed. That must not show."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

pytestmark = pytest.mark.xdist_group("stepping")
DE, KEY, SPACE = ec.DE(8), jax.random.key(0), ec.Box(-1, 1, 3)


def step(algorithm, state):
    x, state = algorithm.ask(state)
    return algorithm.tell(state, jnp.sum(x**2, axis=1))


def close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6, strict=True), a, b)


def test_new_settings_take_effect_at_once_and_old_states_stay_valid():
    eager = jitted = DE.init(KEY, SPACE)
    pairs = []
    for algorithm in (DE, DE, DE.replace(F=1.5), DE.replace(strategy="best/1/exp"), DE):
        eager, jitted = step(algorithm, eager), jax.jit(step)(algorithm, jitted)
        pairs.append((eager, jitted))
    for pair in pairs:
        close(*pair)


@pytest.mark.parametrize(
    "through",
    [
        copy.copy,
        copy.deepcopy,
        lambda state: pickle.loads(pickle.dumps(state)),
        lambda state: state.replace(),
        jax.jit(lambda state: state),
        jax.device_get,
    ],
)
def test_an_unread_state_can_be_copied(through):
    first = DE.init(KEY, SPACE)
    close(step(DE, through(step(DE, first))), step(DE, step(DE, first)))


def test_a_state_first_read_while_tracing_keeps_no_tracer():
    state = step(DE, DE.init(KEY, SPACE))
    best, later = jax.jit(lambda: (state.best_f, step(DE, state)))()
    assert state.best_f == best and state.generation == 1
    close(later, step(DE, state))


def test_a_state_keeps_its_precision_outside_the_scope_that_made_it():
    with jax.enable_x64():
        state = step(DE, DE.init(KEY, SPACE))
    assert state.best_f.dtype == np.float64


def test_a_model_may_carry_keys():
    params, snes = {"w": jnp.ones(3), "key": KEY}, ec.SNES(4)
    x, state = snes.ask(snes.init(KEY, ec.Unbounded(params)))
    assert snes.tell(state, x["w"][:, 0]).mean["key"] == KEY


def test_an_algorithm_may_have_no_numbers():
    cma = ec.CMAES()
    assert not jax.tree.leaves(cma)
    close(step(cma, cma.init(KEY, SPACE)), jax.jit(step)(cma, cma.init(KEY, SPACE)))
