import dataclasses
import inspect
import math
import os
import signal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import compiling_nothing

DE, BOUNDS = ec.DE(20), [(-5, 5)] * 3
pytestmark = pytest.mark.xdist_group("minimize")


def bowl(x):
    return jnp.sum((x - 1) ** 2)


def minimize(fn=bowl, bounds=BOUNDS, **options):
    return ec.minimize(fn, bounds, **{"algorithm": DE} | options)


def test_each_budget_stops_a_run_and_is_named():
    assert (fit := minimize(max_generations=0)).nfev == 20 and fit.stop == "max_generations"
    assert (fit := minimize(max_evals=1e2)).nit == 4 and fit.stop == "max_evals"
    assert (fit := minimize(target=1e-3)).stop == "target" and 1e-5 < fit.fun <= 1e-3
    assert minimize(max_evals=fit.evals_to_target).fun <= 1e-3
    assert minimize(max_evals=fit.evals_to_target - 1).fun > 1e-3
    assert (fit := minimize(lambda x: 0 * x[0], stall=7)).nit == 7 and fit.stop == "stall"
    assert minimize().stop == "converged"
    assert minimize(until_converged=False).nfev == 30_000
    assert not (fit := minimize(target=-1.0)).success and "not reached" in fit.message


def test_maximize_keeps_the_users_sign_everywhere():
    fit = minimize(lambda x: 5 - bowl(x), maximize=True, target=4.99, history=True)
    assert fit.stop == "target" and 4.99 <= fit.fun <= 5
    assert (fit.history["best_f"].diff("generation") >= 0).all()
    assert fit.history["best_f"][-1] == fit.fun > fit.history["mean_f"][-1] > 4


def test_float64_is_the_default_and_reaches_the_user():
    third = np.full(3, 1 / 3)
    fit = minimize(lambda x, centre: jnp.sum((x - centre) ** 2), args=(third,), algorithm=ec.DE(40))
    assert fit.dtype == "float64" and type(fit.x) is np.ndarray and not jax.config.jax_enable_x64
    np.testing.assert_allclose(fit.x, third, rtol=1e-12)


@pytest.mark.parametrize("offset,target", [(1000, 1000.0000001), (1, 1e-12), (0, 1e-12)])
def test_a_target_finer_than_float32_is_flagged(offset, target):
    fit = minimize(lambda x, c: bowl(x) + c, args=(float(offset),), dtype="float32", target=target)
    assert "float32 resolves" in fit.message
    assert (
        "float32"
        not in minimize(lambda x, c: bowl(x) + c, args=(0.0,), dtype="float32", target=0.1).message
    )


def scanned(x):
    return jax.lax.scan(lambda total, v: (total + (v - 1) ** 2, None), jnp.float32(0), x)[0]


def convolved(x):
    return bowl(jax.lax.conv(x[None, None], jnp.ones((1, 1, 2), "float32"), (1,), "VALID"))


def fixed_draw(x):
    return bowl(x - jax.random.normal(jax.random.key(0), (3,)))


@pytest.mark.parametrize("fn", [scanned, convolved, fixed_draw])
def test_objectives_that_need_float32_get_it_and_the_result_says_so(fn):
    fit = minimize(fn, max_generations=20)
    assert fit.dtype == "float32" and "Computed in float32" in fit.message
    assert fit.fun == pytest.approx(float(fn(jnp.asarray(fit.x))), rel=1e-4)


@pytest.mark.parametrize(
    "fn",
    [lambda x: np.asarray(x).sum(), lambda x: math.sin(x[0]), lambda x: x[0] if x[1] > 0 else x[2]],
)
def test_an_untraceable_objective_is_pointed_to_host(fn):
    with pytest.raises(TypeError, match=r"evojax_core\.host\(fn\)"):
        minimize(fn)


def test_numpy_data_that_a_function_refers_to_may_change_or_serve_both_precisions():
    centre = np.zeros(3)

    def fn(x):
        return jnp.sum((x - centre) ** 2)

    for dtype in ("float32", "float32", "float64", "float32"):
        centre += 0.5
        np.testing.assert_allclose(minimize(fn, dtype=dtype).x, centre, atol=1e-2)


SOURCE = """
import jax.numpy as jnp
import types
offset, table, settings = 0.0, {"offset": 0.0}, types.ModuleType("settings")
settings.offset = 0.0
def by_global(x): return jnp.sum(x**2) + offset
def by_helper(x): return sum([by_global(x) for _ in range(1)])
def by_default(x, offset=0.0): return jnp.sum(x**2) + offset
def by_dict(x): return jnp.sum(x**2) + table["offset"]
def by_module(x): return jnp.sum(x**2) + settings.offset
def by_builtin(x): return jnp.sum(x**2) + globals()["offset"]
def by_attribute(x): return jnp.sum(x**2) + by_attribute.offset
by_attribute.offset = 0.0
"""


@pytest.mark.parametrize(
    "way", ["global", "helper", "default", "dict", "module", "builtin", "attribute"]
)
@pytest.mark.slow
def test_a_changed_number_takes_effect_however_it_is_reached(way):
    exec(SOURCE, names := {})
    fn = names[f"by_{way}"]
    assert minimize(fn).fun < 1e-3
    names["offset"] = names["table"]["offset"] = names["settings"].offset = 5.0
    names["by_default"].__defaults__, names["by_attribute"].offset = (5.0,), 5.0
    assert minimize(fn).fun == pytest.approx(5, abs=1e-3)


def test_a_changed_closure_takes_effect():
    centre, level = np.zeros(3), [0.0]

    def fn(x):
        return jnp.sum((x - centre) ** 2) + level[0]

    minimize(fn)
    centre = centre + 2
    with compiling_nothing():
        np.testing.assert_allclose(minimize(fn).x, 2, atol=1e-3)
    level[0] = 1e-9
    assert minimize(fn).fun >= 1e-9


def test_args_may_hold_sizes_and_text():
    fit = minimize(lambda x, n, how: getattr(jnp, how)((x[:n] - 1) ** 2), args=(2, "sum"))
    np.testing.assert_allclose(fit.x[:2], 1, atol=1e-3)


def test_constraints_may_be_values_lists_and_predicates():
    constraints = [lambda x: [x[0] - 0.5, -x[1]], lambda x: x[2] >= 2]
    fit = minimize(constraints=constraints, algorithm=ec.DE(40))
    np.testing.assert_allclose(fit.x, [0.5, 1, 2], atol=1e-5)
    assert fit.feasible and fit.violation == 0


def test_nothing_feasible_is_reported_with_the_least_violation():
    fit = minimize(constraints=lambda x: 8 - x[0])
    assert not fit.success and not fit.feasible and "No feasible point" in fit.message
    assert fit.violation == pytest.approx(3)


def test_a_dict_of_boxes_reaches_the_objective_as_a_dict():
    space = {
        "rate": ec.Box(1e-8, 1, log=True),
        "layers": ec.Box(1, 9, integer=True),
        "w": ec.Box(-2, 2, 2),
    }

    def loss(p):
        return (jnp.log10(p["rate"]) + 5) ** 2 + (p["layers"] - 3.2) ** 2 + bowl(p["w"])

    fit = minimize(loss, space, algorithm=ec.DE(40), x0={"rate": 0.1, "layers": 9, "w": [0, 0]})
    assert fit.x["layers"] == 3 and type(fit.x["layers"]) is int
    np.testing.assert_allclose([fit.x["rate"], *fit.x["w"]], [1e-5, 1, 1], rtol=1e-5)


def test_a_callback_sees_each_generation_and_can_stop_the_run():
    seen = []
    fit = minimize(callback=lambda fit: seen.append(fit.nit) or fit.nit == 5)
    assert seen == list(range(6)) and (fit.stop, fit.nfev) == ("callback", 120)


def test_the_clock_and_ctrl_c_keep_the_best_so_far():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    assert (fit := minimize(max_generations=10**9, max_time=0.01)).stop == "max_time"
    assert fit.fun == pytest.approx(np.sum((fit.x - 1) ** 2))
    fit = minimize(callback=lambda fit: fit.nit == 5 and os.kill(os.getpid(), signal.SIGINT))
    assert fit.stop == "interrupted" and fit.fun == minimize(max_generations=fit.nit).fun


def test_a_progress_bar_on_request(capsys):
    minimize(progress=True)
    assert "100%" in capsys.readouterr().err
    minimize()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("algorithm", [None, DE, ec.ES(40), ec.LSHADE(), ec.OpenES(20)], ids=repr)
@pytest.mark.slow
def test_a_noisy_answer_is_no_lucky_draw(algorithm):
    def noisy(x, key):
        # The factor keeps common random numbers from cancelling the noise.
        return bowl(x) + 0.4 + 0.2 * jnp.sum(jax.random.normal(key, (3,)) * jnp.cos(40 * x))

    results = ec.sweep(ec.Problem(noisy, BOUNDS, noisy=True), algorithm, runs=48, max_evals=8000)
    true = ((results["x"] - 1) ** 2).sum("coordinate") + 0.4
    assert abs((results["fun"] - true).mean()) < 0.05 and true.median() < 0.55
    assert (results["nfev"] <= 8000).all()


def test_a_generation_shares_one_key():
    problem = ec.Problem(lambda x, key: jax.random.uniform(key), BOUNDS, noisy=True)
    history = ec.minimize(problem, algorithm=ec.SNES(), max_generations=9, history=True).history
    assert history["std_f"].max() < 1e-6 and len(np.unique(history["mean_f"])) == 10


@pytest.mark.parametrize("marked", [lambda fn: fn, ec.host], ids=["traced", "host"])
def test_annotations_may_name_what_is_imported_only_for_type_checking(marked):
    def cost(x: Vector, centre: Vector):  # noqa: F821
        return ((x - centre) ** 2).sum()

    def stop(fit: Result):  # noqa: F821
        return fit.nit == 2

    assert (
        ec.minimize(marked(cost), [(0, 1)] * 2, algorithm=ec.DE(), args=(0.5,), callback=stop).stop
        == "callback"
    )


def test_the_public_signatures_can_be_read():
    for item in map(partial(getattr, ec), ec.__all__):
        if inspect.isfunction(item) or dataclasses.is_dataclass(item):
            assert inspect.signature(item).parameters or issubclass(item, ec.Settings | ec.Record)
