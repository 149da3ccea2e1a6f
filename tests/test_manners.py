"""Every algorithm under JAX's own transformations and checks, and in other libraries' files."""

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import output_of, simulated_devices, spawn
from tests.zoo import FRUGAL, LOCAL, ZOO, every_algorithm, name_of, with_local_search

KEY, BOX = jax.random.key(0), ec.Box(-1.0, 1.0, 3)


def bowl(x, centre=0.3):
    return jnp.sum((x - centre) ** 2)


def trained(algorithm, key, centre=0.3, steps=3):
    def step(state, _):
        x, state = algorithm.ask(state)
        return algorithm.tell(state, jax.vmap(bowl, (0, None))(x, centre)), None

    return jax.lax.scan(step, algorithm.init(key, BOX), length=steps)[0]


def test_the_strict_rule_for_ranks_still_holds_for_the_objective():
    with pytest.raises(ValueError, match="rank_promotion"):
        ec.minimize(lambda x: jnp.sum(x + jnp.ones((2, 3))), BOX, algorithm=ec.DE())


def on_shards(fn, *inputs):
    mesh = jax.make_mesh((jax.device_count(),), ("run",), (jax.sharding.AxisType.Auto,))
    each = jax.shard_map(
        lambda *rows: fn(*(row[0] for row in rows))[None],
        mesh=mesh,
        in_specs=jax.P("run"),
        out_specs=jax.P("run"),
    )
    return jax.jit(each)(*inputs)


def whole_run(algorithm, key, centre, **options):
    return ec.run(
        ec.Problem(bowl, BOX, (centre,)), algorithm, key, max_generations=3, **options
    ).fun


@every_algorithm
def test_a_loop_of_ones_own_passes_the_checks_of_shard_map(algorithm):
    keys = jax.random.split(KEY, jax.device_count())
    found = jax.eval_shape(lambda: on_shards(lambda key: trained(algorithm, key).best_f, keys))
    assert found.shape == keys.shape


def compare_shards_with_single_runs():
    keys, centres = jax.random.split(KEY, 2), jnp.array([0.1, 0.5])

    def with_statistics(key, centre):
        def rollout(x, key, seen, weight):
            return weight * bowl(x, centre) + seen + jax.random.normal(key), x[0]

        carry = ec.Carry(0.0, lambda seen, aux: seen + aux.mean())
        problem = ec.Problem(rollout, BOX, (2.0,), noisy=True, has_aux=True, carry=carry)
        return ec.run(problem, ec.OpenES(8), key, max_generations=3, history=True).fun

    def with_data_in_parallel(centre):
        problem = ec.Problem(lambda x: jax.lax.pmean(bowl(x, centre), "run"), BOX)
        return ec.run(problem, ec.CMAES(), KEY, max_generations=60).x

    np.testing.assert_allclose(on_shards(with_data_in_parallel, centres), 0.3, atol=2e-3)
    cases = {
        "statistics": with_statistics,
        "one key": lambda key, centre: whole_run(ec.DE(8), KEY, centre),
        "own loop": lambda key, centre: trained(ec.CMAES(), key, centre).best_f,
        "estimate": lambda key, centre: ec.es_value_and_grad(bowl)(jnp.ones(3), centre, key=key)[1],
    }
    for algorithm in ZOO + LOCAL + FRUGAL:
        cases[name_of(algorithm)] = lambda *given, own=algorithm: whole_run(own, *given)
    for name, case in cases.items():
        if name in ("statistics", "one key", "own loop", "estimate", "CRFMNES", "LBFGS"):
            alone = list(map(jax.jit(case), keys, centres))
            np.testing.assert_allclose(on_shards(case, keys, centres), alone, 1e-4, 1e-6, name)
        else:  # the checks are made while it is traced
            jax.eval_shape(lambda case=case: on_shards(case, keys, centres))


@pytest.mark.slow
def test_runs_on_the_shards_of_a_mesh_agree_with_single_runs():
    code = "import tests.test_manners as t; t.compare_shards_with_single_runs(); print('agree')"
    assert output_of(spawn("-c", code, **simulated_devices(2))) == "agree\n"


@pytest.mark.slow
@every_algorithm
def test_without_jit_a_run_is_the_same(algorithm):
    problem = ec.Problem(bowl, BOX)
    with jax.disable_jit():
        slow = ec.run(problem, algorithm, KEY, max_generations=1, gradient=False)
    fast = ec.run(problem, algorithm, KEY, max_generations=1, gradient=False)
    np.testing.assert_allclose(slow.x, fast.x, atol=1e-5)
    assert slow.nfev == fast.nfev


def test_the_drivers_work_without_jit():
    options = {"algorithm": ec.OpenES(4), "max_generations": 2}
    with jax.disable_jit():
        fits = [ec.minimize(fn, BOX, **options) for fn in (bowl, ec.host(lambda x: sum(x * x)))]
        results = ec.sweep(ec.Problem(bowl, BOX), runs=2, **options)
    assert fits[0].fun == results["fun"][0] and fits[1].nfev == 13


@pytest.mark.parametrize(
    "algorithm",
    [ec.OpenES(8, 0.1), pytest.param(ec.DE(8), marks=pytest.mark.slow)]
    + [
        pytest.param(kind(8, 0.1), marks=pytest.mark.slow)
        for kind in (ec.PGPE, ec.ARS, ec.SNES, ec.CRFMNES, ec.CMAES, ec.SepCMAES)
    ],
    ids=name_of,
)
def test_reverse_mode_differentiates_a_run_of_fixed_length(algorithm):
    def final(scale, centre):
        changed = jax.tree.map(lambda number: scale * number, algorithm)
        return whole_run(changed, KEY, centre, history=True)

    with jax.enable_x64():
        found = jax.jit(jax.grad(final, (0, 1)))(0.9, 0.3)
        for slope, step in zip(found, 1e-7 * np.eye(2)):
            ends = [float(final(*(np.array([0.9, 0.3]) + sign * step))) for sign in (1, -1)]
            assert float(slope) == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4, abs=1e-7)
    assert abs(found[1]) > 1e-3


@with_local_search
def test_flax_serialises_a_state(algorithm):
    fresh = jax.eval_shape(lambda: algorithm.init(KEY, BOX))
    rng = np.random.default_rng(0)
    state = jax.tree.map(lambda leaf: rng.integers(9, size=leaf.shape).astype(leaf.dtype), fresh)
    stored = flax.serialization.to_bytes({"search": state, "step": 3})
    restored = flax.serialization.from_bytes({"search": fresh, "step": 0}, stored)
    jax.tree.map(np.testing.assert_array_equal, restored["search"], state)
    other = jax.eval_shape(lambda: algorithm.init(KEY, ec.Box(-1.0, 1.0, 4)))
    with pytest.raises(ValueError, match="another algorithm, size or dtype"):
        flax.serialization.from_bytes({"search": other, "step": 0}, stored)
