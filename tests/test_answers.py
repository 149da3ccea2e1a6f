"""What a training run returns and records is the model that it trained, at its true value."""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import evojax_core as ec

slow = pytest.mark.slow
MODEL = ec.Unbounded(jnp.ones(10))


def sphere(x):
    return (x**2).sum()


def counted(fn):
    calls = []

    def counting(x):
        calls.append(np.array(x))
        return fn(x)

    return ec.host(counting), calls


@pytest.mark.parametrize("kind", ["OpenES", pytest.param("ARS", marks=slow)])
def test_without_noise_the_mean_is_the_answer_if_it_is_better(kind):
    es = getattr(ec, kind)(32, sigma=0.2, learning_rate=0.01)
    fit = ec.minimize(sphere, MODEL, algorithm=es, max_evals=16_000, history=True)
    assert fit.fun < 1e-3 and fit.fun == pytest.approx(sphere(fit.x), rel=1e-5)
    assert fit.nfev == fit.history["evals"][-1] == 16_000 and fit.history["best_f"][-1] == fit.fun
    assert fit.history["best_f"][-2] > 10 * fit.fun  # which is what the samples reach


def test_a_sweep_ranks_sigmas_by_their_means_and_keeps_a_better_sample():
    es, problem = ec.OpenES(32, 0.2, 0.01), ec.Problem(sphere, MODEL)
    results = ec.sweep(problem, es, {"sigma": [0.02, 0.5]}, runs=3, max_evals=16_000, history=True)
    assert results["fun"].max() < 2e-3
    stuck = ec.minimize(
        problem, algorithm=es.replace(learning_rate=0), max_evals=16_000, history=True
    )
    assert stuck.fun == stuck.state.best_f < 9 and (stuck.state.mean == 1).all()


def test_a_mean_that_reaches_the_target_ends_the_run_on_target():
    es = ec.OpenES(32, 0.2, 0.01)
    fit = ec.minimize(sphere, MODEL, algorithm=es, max_evals=16_000, history=True, target=1e-3)
    assert (fit.stop, fit.success, fit.evals_to_target) == ("target", True, 16_000)


def test_the_mean_is_evaluated_within_the_budget_and_kept_in_a_folder(tmp_path):
    fn, calls = counted(sphere)
    options = {"algorithm": ec.OpenES(8, 0.3, 0.1), "out": tmp_path}
    for max_evals in (1, 5, 60, 60, 100):
        fit = ec.minimize(fn, MODEL, max_evals=max_evals, **options)
        assert fit.nfev == max_evals == len(fit.evaluations)
        assert fit.fun == pytest.approx(fit.evaluations["fun"].min())
    np.testing.assert_array_equal(calls[-1], fit.state.mean)
    assert len(calls) == 101  # with the mean at which the budget of 60 ended


@pytest.mark.slow
def test_a_halted_run_and_a_pure_one_evaluate_the_mean_too():
    es, problem = ec.OpenES(32, 0.2, 0.01), ec.Problem(sphere, MODEL)
    fit = ec.minimize(
        problem, algorithm=es, max_evals=10**6, history=True, callback=lambda fit: fit.nit == 400
    )
    outcome = ec.run(problem, es, ec.run_key(0), max_generations=400)
    assert fit.nfev == outcome.nfev == 401 * 32 + 2 and max(fit.fun, outcome.fun) < 1e-3


def lottery(x, key):
    """Each point has luck of its own, as the episodes of different policies have."""
    salt = jax.lax.bitcast_convert_type(x[0].astype("float32"), "uint32")
    return 100 + sphere(x) + 10 * jax.random.normal(jax.random.fold_in(key, salt))


@pytest.mark.parametrize(
    "algorithm", [ec.OpenES(32), pytest.param(ec.DE(16), marks=slow)], ids=["OpenES", "DE"]
)
def test_under_noise_the_curve_is_the_answers_own_value(algorithm):
    problem = ec.Problem(lottery, ec.Box(-0.1, 0.1, 3), noisy=True)
    results = ec.sweep(problem, algorithm, runs=25, max_generations=60, history=True)
    (line,) = ec.plot.convergence(results).axes[0].lines
    plt.close("all")
    # The best of 32 draws is near 80, and the best of them all near 65.
    assert abs(np.mean(line.get_ydata()) - 100) < 1.5 and min(line.get_ydata()) > 90
    np.testing.assert_array_equal(results["best_f"][:, -1], results["fun"])
    np.testing.assert_array_equal(results["evals"][:, -1], results["nfev"])


def test_the_curve_follows_the_mean_and_leaves_the_search_alone():
    problem = ec.Problem(lambda x, key: sphere(x), MODEL, noisy=True)
    es, means = ec.OpenES(8, 0.5, 0.05), []
    plain = ec.minimize(
        problem, algorithm=es, max_generations=20, callback=lambda fit: means.append(fit.x)
    )
    fit = ec.minimize(problem, algorithm=es, max_generations=20, history=True)
    np.testing.assert_allclose(fit.history["best_f"], list(map(sphere, means)), rtol=1e-4)
    np.testing.assert_allclose(fit.x, plain.x, atol=1e-5)
    assert fit.nfev == plain.nfev + 20


def test_every_probe_is_counted_within_the_budget():
    noise = itertools.cycle([1e-9, -1e-9])
    for max_evals in (2, 9, 10, 11, 12, 57):
        fn, calls = counted(lambda x: sphere(x) + next(noise))
        fit = ec.minimize(
            fn, MODEL, algorithm=ec.OpenES(8, 0.5), noisy=True, max_evals=max_evals, history=True
        )
        assert fit.nfev == len(calls) == len(fit.evaluations) == max_evals
    np.testing.assert_allclose(fit.history["best_f"][:3], [sphere(x) for x in calls[8:27:9]], 1e-6)
