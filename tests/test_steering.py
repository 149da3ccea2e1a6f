"""Changing a search as it runs: its sigma, its mean, its candidates, and going on from a result."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_core as ec
from tests.conftest import compiling_nothing, cpu_only
from tests.test_contract import types
from tests.zoo import FRUGAL, ZOO, name_of

KEY, MODEL, slow = jax.random.key(0), ec.Unbounded(jnp.ones(6)), pytest.mark.slow


def sphere(x):
    return (x**2).sum(axis=-1)


def generation(algorithm, state):
    x, state = algorithm.ask(state)
    return x, algorithm.tell(state, sphere(x))


def kinds(*names, quick=1):
    cases = [pytest.param(n, marks=[slow] * (i >= quick)) for i, n in enumerate(names)]
    return pytest.mark.parametrize("kind", cases)


distributions = kinds("OpenES", "CMAES", "PGPE", "ARS", "SNES", "CRFMNES", "SepCMAES", quick=2)


@distributions
def test_a_new_sigma_takes_effect_once(kind):
    es = getattr(ec, kind)(200, sigma=0.5)
    _, state = generation(es, es.init(KEY, MODEL))
    wide, _ = generation(es, state)
    es = es.replace(sigma=0.005)
    narrow, later = generation(es, state)
    np.testing.assert_allclose(100 * narrow.std(axis=0), wide.std(axis=0), rtol=1e-3)
    assert 0.002 < generation(es, later)[0].std(axis=0).mean() < 0.03
    # Given between ask and tell, it holds from the next ask.
    x, asked = es.ask(later)
    es = es.replace(sigma=0.5)
    assert generation(es, es.tell(asked, sphere(x)))[0].std(axis=0).mean() > 0.2


@distributions
@pytest.mark.slow
def test_a_state_takes_a_new_mean_and_sigma(kind):
    es, box = getattr(ec, kind)(200), {"a": ec.Box(-9.0, 9.0, 2), "b": ec.Box(-9.0, 9.0)}
    x, state = es.ask(es.init(KEY, box))
    state = es.tell(state, sphere(x["a"]))
    moved = state.replace(mean={"a": [2, -3], "b": 5}, sigma=0.01)
    assert types(moved) == types(state)
    x, asked = es.ask(moved)
    x = np.column_stack([x["a"], x["b"]])
    np.testing.assert_allclose(x.mean(axis=0), [2, -3, 5], atol=0.005)
    assert 0.008 < np.sqrt(x.var(axis=0).mean()) < 0.013
    for target, change, words in [
        (asked, {"sigma": 1}, "after tell"),
        (state, {"sigma": -1}, "sigma must be in"),
        (state, {"sigma": np.ones(7)}, "shape"),
        (state, {"mean": {"a": [2, 30], "b": 5}}, "mean is outside the box"),
    ]:
        with pytest.raises(ValueError, match=words):
            target.replace(**change)


def test_a_population_has_no_mean_to_replace():
    with pytest.raises(ValueError, match="use x0"):
        ec.DE().init(KEY, MODEL).replace(mean=jnp.zeros(6))


@kinds("OpenES", "ARS", "PGPE")
@pytest.mark.slow
def test_sigma_follows_a_schedule(kind):
    schedule = optax.linear_schedule(0.5, 0.0, 8)
    options = {"sigma_learning_rate": 0} if kind == "PGPE" else {}
    es = getattr(ec, kind)(8, schedule, **options)
    state = es.init(KEY, MODEL)
    for step in range(11):
        np.testing.assert_allclose(state.sigma, schedule(step), rtol=1e-5, atol=1e-9)
        _, state = generation(es, state)
    assert np.isfinite(state.mean).all()
    fit = ec.minimize(sphere, MODEL, algorithm=es, max_generations=3)
    np.testing.assert_allclose(fit.state.sigma, schedule(4), rtol=1e-5)
    np.testing.assert_allclose(generation(es, fit.state)[1].sigma, schedule(5), rtol=1e-5)


def test_a_schedule_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="sigma at step 0 must be in"):
        ec.OpenES(sigma=optax.linear_schedule(0.0, 0.1, 5))
    with pytest.raises(TypeError, match=r"jnp\.where"):
        ec.OpenES(sigma=lambda step: 0.1 if step < 5 else 0.01)


TAKE_EDITS = "OpenES DE CMAES JADE SHADE LSHADE ES GA SepCMAES PGPE SNES ARS CRFMNES".split()  # noqa: SIM905
TAKE_EDITS += ["JSO", "LSRTDE"]


@kinds(*TAKE_EDITS, quick=3)
@pytest.mark.slow
def test_it_learns_from_edited_candidates(kind):
    """They are projected onto a half-space, and in one generation a far point is slipped in."""
    algorithm = next(each for each in ZOO if name_of(each) == kind)

    def step(state, turn):
        x, state = algorithm.ask(state)
        x = x.at[:, 0].max(0.5)
        x = x.at[1].set(jnp.where(turn == 100, 1.0, x[1]))
        return algorithm.tell(state, sphere(x), candidates=x), None

    state = jax.lax.scan(step, algorithm.init(KEY, ec.Box(-1.0, 1.0, 3)), jnp.arange(300))[0]
    assert state.best_x[0] >= 0.5 and state.best_f < 0.253
    assert float(state.best_f) == pytest.approx(float(sphere(state.best_x)), rel=1e-6)
    assert abs(getattr(state, "mean", state.best_x)[1:]).max() < 0.1


@distributions
@pytest.mark.slow
def test_edits_steer_the_mean_and_no_edit_changes_nothing(kind):
    es = getattr(ec, kind)(16, sigma=0.1)
    x, state = es.ask(es.init(KEY, MODEL))
    plain, same = (es.tell(state, sphere(x), candidates=given) for given in (None, x))
    np.testing.assert_allclose(same.mean, plain.mean, rtol=1e-6)
    # With their own draws, these points would teach the opposite direction.
    mirrored = 2 - x
    assert sphere(es.tell(state, sphere(mirrored), candidates=mirrored).mean) < 6
    far = x.at[3].set(jnp.array([1e6, 1, 1, 1, 1, 1]))
    told = es.tell(state, sphere(x).at[3].set(0), candidates=far)
    assert told.best_x[0] == 1e6 and abs(es.ask(told)[0] - 1).max() < 2


def test_the_others_refuse_edits():
    for algorithm in [a for a in ZOO + FRUGAL[1:] if name_of(a) not in TAKE_EDITS][::3]:
        x, state = jax.eval_shape(lambda a=algorithm: a.ask(a.init(KEY, ec.Box(0.0, 1.0, 2))))
        with pytest.raises(ValueError, match="cannot take in edited"):
            jax.eval_shape(lambda s, x, a=algorithm: a.tell(s, x[:, 0], candidates=x), state, x)


@pytest.mark.slow
def test_an_edit_that_leaves_the_space_is_refused_or_fails():
    de = ec.DE(4)
    x, state = de.ask(de.init(KEY, {"n": ec.Box(0, 9, integer=True), "r": ec.Box(1, 9, log=True)}))
    fitness, edited = jnp.arange(4.0), {"n": x["n"], "r": np.array([9.0, *x["r"][1:]])}
    told = de.tell(state, fitness, candidates=edited)
    assert told.best_x["n"] == x["n"][0] and float(told.best_x["r"]) == pytest.approx(9)
    np.testing.assert_array_equal(told.search.population[:, 0], state.candidates[:, 0])
    for change, words in [
        ({"r": np.full(4, 10.0)}, "candidates is outside the box"),
        ({"n": np.full(4, 2.5)}, "fraction"),
        ({"n": x["n"][:3], "r": x["r"][:3]}, "must have 4 rows"),
    ]:
        with pytest.raises(ValueError, match=words):
            de.tell(state, fitness, candidates=x | change)
    outside = x | {"r": x["r"].at[0].set(10.0)}
    told = jax.jit(lambda given: de.tell(state, fitness, candidates=given))(outside)
    assert (told.nfail, told.best_f) == (1, 1)


@cpu_only
@pytest.mark.parametrize(
    "algorithm,noisy",
    [
        (ec.OpenES(8), False),
        pytest.param(ec.DE(8), True, marks=slow),
        pytest.param(ec.CMAES(), False, marks=slow),
        pytest.param(None, False, marks=slow),
    ],
)
def test_a_run_goes_on_from_its_state_as_if_unbroken(algorithm, noisy, tmp_path):
    problem = ec.Problem(lambda x, *key: sphere(x - 0.3), ec.Box(-1, 1, 4), noisy=noisy)
    options = {"algorithm": algorithm, "seed": 3, "max_evals": 10**4}
    whole, first = (ec.minimize(problem, max_generations=n, **options) for n in (12, 5))
    ec.save(tmp_path / "state", pickle.loads(pickle.dumps(first.state)))
    second = ec.minimize(problem, max_generations=8, state=tmp_path / "state", **options)
    with compiling_nothing():
        third = ec.minimize(problem, max_generations=12, state=second.state, **options)
    np.testing.assert_allclose(third.x, whole.x, rtol=1e-9)
    assert third.nit == 12 and third.nfev >= whole.nfev
    with pytest.raises(ValueError, match="give max_generations=17"):
        ec.minimize(problem, max_generations=5, state=third.state, **options)
    with pytest.raises(ValueError, match="another algorithm or problem"):
        ec.minimize(problem, algorithm=ec.SNES(), state=third.state)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.slow
def test_going_on_keeps_within_a_budget_that_is_nearly_spent(noisy):
    options = {"algorithm": ec.OpenES(8), "noisy": noisy}
    first = ec.minimize(ec.host(sphere), MODEL, max_evals=200, **options)
    other = ec.host(lambda x: 5 + sphere(x))
    for most in (201, 205, 230):
        fit = ec.minimize(other, MODEL, state=first.state, max_evals=most, **options)
        assert fit.nfev == most and fit.fun == pytest.approx(other(fit.x))


@pytest.mark.slow
def test_a_results_state_goes_on_in_a_loop_of_ones_own_and_back(tmp_path):
    de, box = ec.DE(8), ec.Box(-1, 1, 4)
    fit = ec.minimize(sphere, box, algorithm=de, max_evals=80)
    assert fit.state.population.dtype == np.float64 and (fit.state.best_x == fit.x).all()
    ec.save(tmp_path / "state", fit.state)
    x, state = de.ask(ec.load(tmp_path / "state", like=de.init(KEY, box)))
    state = de.tell(state, sphere(np.asarray(x)))
    assert state.nfev == 88 and float(state.best_f) <= fit.fun and x.dtype == np.float64
    assert jax.jit(generation)(de, fit.state)[1].nfev == 88

    # The objective is another now, so the old best value must not stand.
    own = generation(de, de.init(KEY, box))[1]
    fn = ec.host(lambda x: 5 + sphere(x))
    fit = ec.minimize(fn, box, algorithm=de, state=own, max_evals=40, history=True)
    assert fit.fun == fn(fit.x) and fit.nfev == 40 and len(fit.evaluations) == 32
    assert fit.history["generation"][0] == 1 and fit.history["best_f"].min() == fit.fun


@pytest.mark.slow
def test_a_pure_run_has_a_history_and_goes_on_in_pieces():
    problem, es = ec.Problem(sphere, MODEL), ec.OpenES(8)
    outcome = ec.run(problem, es, ec.run_key(0), max_generations=9, history=True)
    fit = ec.minimize(problem, algorithm=es, max_generations=9, history=True)
    for name, values in outcome.history.items():
        np.testing.assert_allclose(values, fit.history[name], rtol=1e-4, err_msg=name)

    def piece(state, until):
        return ec.run(problem, es, KEY, state=state, max_generations=until).state, None

    state = jax.lax.scan(piece, outcome.state, jnp.array([12, 15]))[0]
    whole = ec.minimize(problem, algorithm=es, max_generations=15, history=True)
    np.testing.assert_allclose(state.mean, whole.state.mean, rtol=1e-4)
