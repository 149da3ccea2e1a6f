import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_core as ec
from evojax_core.command.loading import algorithm_from
from evojax_core.core.settings import describe
from tests.conftest import ROOT, compiling_nothing, output_of, simulated_devices, spawn
from tests.zoo import every_algorithm

KEY = jax.random.key(0)
PARAMS = {"body": {"w": jnp.full((2, 3), 0.1), "b": jnp.ones(3)}, "head": jnp.full(2, 0.7)}


def loss(params):
    return sum(jnp.sum((leaf.astype("float32") - 2) ** 2) for leaf in jax.tree.leaves(params))


def train(es, params=PARAMS, steps=300):
    def step(state, _):
        x, state = es.ask(state)
        return es.tell(state, jax.vmap(loss)(x)), None

    return jax.lax.scan(step, es.init(KEY, ec.Unbounded(params)), length=steps)[0]


@every_algorithm
def test_any_pytree_goes_in_and_comes_out(algorithm):
    params = {"half": jnp.ones((2, 1), jnp.bfloat16), "n": jnp.arange(2), "t": (1.5, None, 7)}

    def generation():
        x, state = algorithm.ask(algorithm.init(KEY, ec.Unbounded(params)))
        state = algorithm.tell(state, jax.vmap(loss)(x))
        return x, state.best_x, state.best_row

    x, best, row = jax.eval_shape(generation)
    assert jax.tree.structure(x) == jax.tree.structure(best) == jax.tree.structure(params)
    assert (x["half"].dtype, x["half"].shape[1:], best["n"].shape) == (jnp.bfloat16, (2, 1), (2,))
    assert (row.dtype, row.shape) == (np.float32, (3,))


def test_other_leaves_pass_through_and_small_steps_add_up_under_bfloat16():
    params = {
        "w": jnp.ones(2, jnp.bfloat16),
        "n": jnp.array([3, 4]),
        "act": jnp.tanh,
        "tag": "relu",
    }
    es = ec.OpenES(16, learning_rate=1e-3)  # an eighth of bfloat16's spacing at 1
    state = es.init(KEY, ec.Unbounded(params))
    for _ in range(100):
        x, state = es.ask(state)
        state = es.tell(state, jax.vmap(loss)(x["w"]))
    assert x["n"].tolist() == [[3, 4]] * 16 and (x["act"], state.mean["tag"]) == (jnp.tanh, "relu")
    assert state.mean["w"].dtype == jnp.bfloat16 and (state.mean["w"] > 1.05).all()


@pytest.mark.parametrize(
    "algorithm",
    [
        ec.OpenES(32, learning_rate=0.05),
        ec.PGPE(32, learning_rate=0.05),
        ec.SNES(),
        ec.CMAES(),
        ec.JADE(30),
    ],
    ids=["OpenES", "PGPE", "SNES", "CMAES", "JADE"],
)
@pytest.mark.slow
def test_training_converges(algorithm):
    state = train(algorithm)
    assert loss(getattr(state, "mean", state.best_x)) < 0.02


@pytest.mark.parametrize("kind", [ec.OpenES, ec.PGPE])
@pytest.mark.parametrize("how", ["masked", "multi_transform"])
def test_frozen_leaves_keep_their_mean_exactly(kind, how):
    def optimizer(learning_rate):
        adamw, zero = optax.adamw(learning_rate), optax.set_to_zero()
        if how == "masked":
            return optax.chain(adamw, optax.masked(zero, {"body": True, "head": False}))
        return optax.multi_transform({"on": adamw, "off": zero}, {"body": "off", "head": "on"})

    es = kind(32, optimizer=optimizer(0.05)) if how == "masked" else kind(32, None, 0.05, optimizer)
    mean = train(es).mean
    jax.tree.map(np.testing.assert_array_equal, mean["body"], PARAMS["body"])
    np.testing.assert_allclose(mean["head"], 2, atol=0.3)


def test_a_schedule_is_followed():
    es = ec.OpenES(16, learning_rate=optax.piecewise_constant_schedule(0.1, {3: 0.0}))
    early, late = (train(es, steps=steps).mean["head"] for steps in (3, 9))
    assert (early == late).all() and (early != PARAMS["head"]).all()
    with pytest.raises(ValueError, match="give a factory"):
        ec.OpenES(optimizer=optax.adam(0.1), learning_rate=0.2)


@pytest.mark.parametrize("kind", [ec.OpenES, ec.PGPE, ec.SNES])
def test_one_step_follows_the_papers_formula(kind):
    n, sigma, start = 8, 0.5, np.array([1.0, -1.0], np.float32)
    es = kind(n, sigma, 1.0) if kind is ec.SNES else kind(n, sigma, 1.0, optax.sgd)
    x, state = es.ask(es.init(KEY, ec.Unbounded(start)))
    fitness, z = np.sum(np.asarray(x) ** 2, axis=1), (np.asarray(x) - start) / sigma
    ranks = np.argsort(np.argsort(fitness))
    centred, merit = ranks / (n - 1) - 0.5, np.log((n / 2 + 1) / (ranks + 1)).clip(0)
    utility, rate = merit / merit.sum() - 1 / n, (3 + np.log(2)) / (5 * 2**0.5)
    step, factor = {
        ec.OpenES: (-centred @ z / (n * sigma), 1),
        ec.PGPE: (-sigma * centred @ z / n, 1 - 0.1 * centred @ (z**2 - 1) / n),
        ec.SNES: (sigma * utility @ z, np.exp(rate / 2 * utility @ (z**2 - 1))),
    }[kind]
    state = es.tell(state, fitness)
    np.testing.assert_allclose(state.mean, start + step, rtol=1e-5)
    np.testing.assert_allclose(state.sigma, sigma * factor, rtol=1e-5)
    assert kind is ec.SNES or np.allclose(z[:4], -z[4:], atol=1e-6)


@pytest.mark.slow
def test_a_step_of_ars_follows_the_papers_formula():
    ars, start = ec.ARS(12, 0.5, 0.3, elite_share=1 / 3), np.array([1.0, -1.0], np.float32)
    x, state = ars.ask(ars.init(KEY, ec.Unbounded(start)))
    rewards, directions = -np.sum(np.asarray(x) ** 2, axis=1), (np.asarray(x[:6]) - start) / 0.5
    top = np.argsort(-rewards.reshape(2, 6).max(axis=0))[:2]
    forward, backward = used = rewards.reshape(2, 6)[:, top]
    step = 0.3 / (2 * used.std()) * (forward - backward) @ directions[top]
    np.testing.assert_allclose(ars.tell(state, -rewards).mean - start, step, rtol=1e-5)


def test_crfmnes_takes_the_steps_of_its_authors_code():
    """tests/data/crfmnes.json is from their package, on our draws: see `bench.crfmnes`."""
    theirs = json.loads((ROOT / "tests/data/crfmnes.json").read_text())
    es, weights = ec.CRFMNES(10, 0.5), np.array(theirs["weights"])
    with jax.enable_x64():
        state = es.init(KEY, ec.Unbounded(np.full(len(weights), 3.0)))
        for _ in range(theirs["generations"]):
            x, state = es.ask(state)
            state = es.tell(state, np.cumsum(x, axis=1) ** 2 @ weights)
    for name in ("mean", "sigma", "scales", "v"):
        np.testing.assert_allclose(getattr(state, name), theirs[name], rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("shaping", ["raw", "standardized", "log_ranks", jnp.sqrt])
@pytest.mark.slow
def test_shaping_gives_the_weights_and_a_failure_gets_the_worst(shaping):
    es, start = ec.OpenES(8, 0.5, 1.0, "sgd", shaping=shaping), np.array([1.0, -1.0], np.float32)
    x, state = es.ask(es.init(KEY, ec.Unbounded(start)))
    values = np.array([3, 1, 4, 9, 5, 8, 2, 9], np.float32)
    merit = np.log(5 / (np.argsort(np.argsort(values)) + 1)).clip(0)
    weights = {
        "raw": values,
        "standardized": values / values.std(),
        "log_ranks": -merit / merit.mean(),
        jnp.sqrt: np.sqrt(values),
    }[shaping]
    step = -weights @ (np.asarray(x) - start) / (8 * 0.5**2)
    values[7] = np.nan
    np.testing.assert_allclose(es.tell(state, values).mean, start + step, rtol=1e-5)


def test_an_optimisers_keywords_are_swept_like_any_setting():
    es = ec.OpenES(8, learning_rate=0.1, optimizer={"name": optax.adamw, "nesterov": True})
    flat = ec.Problem(lambda x, key: 0 * x[0], ec.Unbounded(jnp.ones(2)), noisy=True)
    options = {"runs": 1, "max_generations": 4}
    results = ec.sweep(flat, es, {"optimizer.weight_decay": [0, 0.5]}, **options)
    np.testing.assert_allclose(results["x"][:, 0, 0], [1, 0.95**5], rtol=1e-5)
    with compiling_nothing():
        ec.sweep(flat, es, {"optimizer.weight_decay": [0.1, 0.2]}, **options)
    es = es.replace(**{"optimizer.b1": 0.5})
    rebuilt = algorithm_from(json.loads(json.dumps(describe(es))), ROOT)
    assert rebuilt.optimizer.function is optax.adamw and jax.tree.leaves(rebuilt)[1] == 0.5
    for settings, words in [
        ({"weight_decay": 0.1}, "optimizer.weight_decay"),
        ({"optimizer": {"name": "adam", "weight_decay": 0.1}}, "Allowed: learning_rate, b1"),
        ({"optimizer": {"name": optax.adam(0.1), "b1": 0.1}}, "give a factory"),
        ({"optimizer": {"name": "adam", "b1": "0.5"}}, "b1 must be a number"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            ec.OpenES(**settings)


@pytest.mark.slow
def test_the_estimate_is_the_true_gradient_within_its_sampling_error():
    value, true = jax.value_and_grad(loss)(PARAMS)
    estimate = ec.es_value_and_grad(loss, pop_size=200, chunk_size=14)
    values, found = jax.vmap(lambda key: estimate(PARAMS, key=key))(jax.random.split(KEY, 400))
    assert (values == value).all()
    true, found = (
        np.hstack([a.reshape(n, -1) for a in jax.tree.leaves(t)])
        for t, n in ((true, 1), (found, 400))
    )
    deviation = np.sqrt(
        (np.sum(true**2) + true[0] ** 2) / 100
    )  # exact, for 100 pairs on a quadratic
    assert (abs(found.mean(axis=0) - true) < 4 * deviation / 400**0.5).all()
    np.testing.assert_allclose(found.std(axis=0), deviation, rtol=0.15)


@pytest.mark.slow
def test_chunks_change_the_memory_and_not_the_estimate():
    whole, chunked = (
        ec.es_value_and_grad(loss, pop_size=60, chunk_size=n, ranks=True) for n in (60, 8)
    )
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-4),
        *(f(PARAMS, key=KEY) for f in (whole, chunked)),
    )
    large = jax.jit(ec.es_value_and_grad(loss, pop_size=4096)).lower(jnp.zeros(10**6), key=KEY)
    assert large.compile().memory_analysis().temp_size_in_bytes < 5e8


def test_the_estimate_shares_noise_and_survives_failures():
    def noisy(params, key, slope):
        value = slope * params["w"][0] + 100 * jax.random.normal(key)
        return jnp.where(params["w"][1] > 0.15, jnp.nan, value)

    estimate = ec.es_value_and_grad(noisy, pop_size=4000, noisy=True)
    _, gradient = estimate({"w": jnp.zeros(2), "step": jnp.int32(5)}, 3.0, key=KEY)
    np.testing.assert_allclose(gradient["w"], [3, 0], atol=0.3)
    assert gradient["step"] == 0


SHARDED = """
import jax, jax.numpy as jnp, numpy as np
import evojax_core as ec

key, params = jax.random.key(0), {"w": jnp.ones((5, 3)), "b": jnp.zeros(3)}
loss = lambda p: jnp.sum((jnp.tanh(p["w"]) + p["b"] - 0.3) ** 2)
es, space = ec.OpenES(32, sigma=0.05), ec.Unbounded(params)

def agree(compute, mesh):
    everywhere = jax.device_put(key, jax.NamedSharding(mesh, jax.P()))
    everywhere = everywhere if compute is by_hand else key
    program = jax.jit(lambda key: compute(key, mesh)).lower(everywhere).compile()
    assert "all-gather" in program.as_text() or "all-reduce" in program.as_text()
    alone = jax.jit(lambda key: compute(key, None))(key)
    sharded = program(everywhere)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), sharded, alone)

def by_hand(key, mesh):
    state = es.init(key, space)
    for _ in range(3):
        x, state = es.ask(state)
        if mesh is not None:
            place = jax.sharding.reshard if mesh.explicit_axes else jax.lax.with_sharding_constraint
            x = place(x, jax.NamedSharding(mesh, jax.P("population")))
        state = es.tell(state, jax.vmap(loss)(x))
    return state.mean

def whole_run(key, mesh):
    return ec.run(ec.Problem(loss, space), es, key, max_generations=20, mesh=mesh).x

def gradient(key, mesh):
    return ec.es_value_and_grad(loss, pop_size=44, mesh=mesh)(params, key=key)

for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    for compute in (by_hand, whole_run, gradient):
        agree(compute, jax.make_mesh((4,), ("population",), (kind,)))
print("agree")
"""


@pytest.mark.slow
def test_a_sharded_population_agrees_with_an_unsharded_one():
    assert output_of(spawn("-c", SHARDED, **simulated_devices(4))) == "agree\n"
