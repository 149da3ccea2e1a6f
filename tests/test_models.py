"""Models of flax and equinox as spaces: only their parameters are searched."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

KEY, INPUTS = jax.random.key(0), np.linspace(-1, 1, 16, dtype="f").reshape(8, 2)


def import_nnx():
    return pytest.importorskip("flax.nnx", reason="nnx can lag behind JAX", exc_type=ImportError)


def nnx_model():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)
    model = nnx.Sequential(*layers)
    model.eval()
    return model, lambda m: m(INPUTS), lambda m: (m.layers[1].var[...], m.layers[2].rate)


def equinox_model():
    class Net(eqx.Module):
        linear: eqx.nn.Linear
        norm: eqx.nn.BatchNorm
        dropout: eqx.nn.Dropout

    net = Net(
        eqx.nn.Linear(2, 3, key=KEY), eqx.nn.BatchNorm(3, "i", mode="batch"), eqx.nn.Dropout(0.25)
    )

    def outputs(m):
        return m.dropout(jax.vmap(m.linear)(INPUTS), key=KEY)

    return net, outputs, lambda m: (jax.tree.leaves(m.norm)[-1], m.dropout.p, m.norm.momentum)


def linen_model():
    model = nn.Sequential([nn.Dense(3), nn.BatchNorm(use_running_average=True)])
    variables = model.init(KEY, INPUTS)
    return variables, lambda v: model.apply(v, INPUTS), lambda v: v["batch_stats"]


@pytest.mark.parametrize("make", [nnx_model, equinox_model, linen_model])
def test_only_parameters_are_searched_and_the_winner_is_a_model(make, tmp_path):
    model, outputs, others = make()

    def loss(model):
        return jnp.mean((outputs(model) - 0.5) ** 2)

    problem = ec.Problem(loss, ec.Unbounded(model) if make is linen_model else model)
    assert problem.dim == 2 * 3 + 3 + 2 * 3 < ec.Unbounded(model, all_floats=True).size
    results = ec.sweep(problem, ec.OpenES(16, 0.1, 0.05), runs=2, max_generations=40, out=tmp_path)
    for winner in (ec.best(results.isel(run=[0, 1])), ec.best(ec.load_results(tmp_path), problem)):
        assert type(winner.x) is type(model) and winner.fun < loss(model) / 4
        assert float(loss(winner.x)) == pytest.approx(winner.fun, rel=1e-3)
        jax.tree.map(np.testing.assert_array_equal, others(winner.x), others(model))
    with pytest.raises(ValueError, match=r"best\(results, problem\)"):
        ec.best(ec.load_results(tmp_path))


def test_a_model_with_random_streams_trains_in_a_loop_of_ones_own(tmp_path):
    model, outputs, others = nnx_model()
    model.train()
    es = ec.OpenES(8)
    fresh = es.init(KEY, model)
    models, state = es.ask(fresh)
    state = es.tell(state, import_nnx().vmap(lambda m: jnp.mean(outputs(m) ** 2))(models))
    ec.save(tmp_path / "state", state)
    mean = ec.load(tmp_path / "state", like=fresh).mean
    assert (others(mean)[0] == 1).all() and np.isfinite(outputs(mean)).all()
