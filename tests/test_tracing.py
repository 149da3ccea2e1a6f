"""A traced objective computes what the user's own call does, or is refused with the cause."""

import functools
import gc
import itertools
import math
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax.core import FrozenDict
from jax.experimental import io_callback
from jax.extend.backend import get_backend

import evojax_core as ec
from evojax_core.engines import programs
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.rewriting import costly, padding
from tests.conftest import compiling_nothing, solve

pytestmark = pytest.mark.xdist_group("tracing")
BOX, DATA = [(-5, 5)] * 3, np.array([0.1, 0.2, 0.3])


def bowl(x, centre=1.0):
    return jnp.sum((x - centre) ** 2)


def test_the_helper_that_counts_compilations_fails_when_something_compiles():
    fresh = jax.jit(lambda x: x * 1.2345)
    with pytest.raises(AssertionError, match="something was compiled"), compiling_nothing():
        fresh(1.0)
    with compiling_nothing():
        fresh(2.0)
    # A sweep compiles ahead of time, and on other threads.
    with pytest.raises(AssertionError, match="something was compiled"), compiling_nothing():
        ec.sweep(ec.Problem(lambda x: x[0] * 1.2345, BOX), ec.DE(5), max_generations=1)


@pytest.mark.parametrize(
    "centre,args",
    [
        (lambda k: 10**-k, (3,)),
        (lambda n: n * n * n / 1e27, (10**9,)),
        (lambda n: n / 1e30, (10**30,)),
        (lambda k: 2.0 if isinstance(k, int) else 3.0, (1,)),
        (lambda k: k if isinstance(k, float) else -k, (1.5,)),
        (lambda k: k if isinstance(k, np.integer) else -k, (np.int64(2),)),
        (lambda a: a if isinstance(a, np.ndarray) else a / 2, (DATA,)),
        (lambda k: math.exp(k) if k < 1 else 0.0, (0.5,)),
        (lambda a: np.log(a), (DATA,)),
        (lambda a: a.mean(), (np.ma.masked_array([1.0, 99.0], [False, True]),)),
        (lambda a: a.mean(), (np.array([1, 1, 2], np.int32),)),
        (lambda p: 10 ** p["k"] + p["sizes"][0], ({"k": -1, "sizes": [2]},)),
    ],
)
def test_args_keep_pythons_meaning(centre, args):
    fit = solve(lambda x, *args: bowl(x, centre(*args)), args=args)
    np.testing.assert_allclose(fit.x, centre(*args) + np.zeros(3), rtol=1e-10)


def test_new_numbers_in_args_compile_nothing():
    def fn(x, n, scale, data):
        return n * bowl(x, data[:, 0]) + scale * x[0] ** 2

    def with_arithmetic(x, scale, data):
        return bowl(x, (data - data.mean()) / (2 * scale))

    solve(fn, args=(2, 0.5, np.ones((3, 2))))
    solve(with_arithmetic, args=(0.5, DATA))
    solve(lambda x, n: n * bowl(x) + n, args=(2,))
    with compiling_nothing():
        assert solve(fn, args=(2, 2.0, np.full((3, 2), 4.0))).x == pytest.approx([2, 4, 4])
        assert solve(with_arithmetic, args=(0.1, 2 * DATA)).x == pytest.approx([-1, 0, 1], abs=1e-9)
        assert solve(lambda x, n: n * bowl(x) + n, args=(7,)).fun == 7


@pytest.mark.parametrize(
    "elapsed,harmless,ruinous",
    [
        (lambda t: t - t[0], np.arange(4.0), 1.7e9 + np.arange(4.0)),
        (lambda t: t[1] - t[0], (1.0, 4.0), (1.7e9, 1.7e9 + 3)),
        (lambda t: t * t / t[-1], np.arange(4), 10**5 * np.arange(4)),
    ],
)
@pytest.mark.slow
def test_data_that_float32_would_ruin_are_noticed_after_data_that_it_does_not(
    elapsed, harmless, ruinous
):
    def misfit(x, t):
        return jnp.sum((x[0] * elapsed(t) - 2) ** 2) + 1

    for t in (harmless, ruinous):
        fit = solve(misfit, [(0, 5)], args=(t,), dtype="float32", max_generations=3)
        assert fit.fun == pytest.approx(float(misfit(fit.x, t)), rel=1e-5)


@pytest.mark.parametrize("interval", [1, 60])
def test_timestamps_that_meet_x_in_float32_are_refused(interval):
    times = 1.7e9 + interval * np.arange(12.0)

    def misfit(x, t=times):
        return jnp.sum((t - x[0] - t[0]) ** 2)

    for problem in (ec.Problem(misfit, [(0, 660)]), ec.Problem(misfit, [(0, 660)], (times,))):
        for call in (
            lambda: ec.sweep(problem, dtype="float32"),  # noqa: B023
            lambda: ec.run(problem, None, jax.random.key(0)),  # noqa: B023
        ):
            with pytest.raises(ValueError, match=r"steps of 128\. Subtract an offset"):
                call()
    assert solve(misfit, [(0, 660)]).x == pytest.approx(5.5 * interval)
    exact = 2.0**20 + np.arange(12)  # float32 holds these
    assert solve(misfit, [(0, 660)], args=(exact,), dtype="float32").x == pytest.approx(5.5, 0.1)


def test_args_may_be_used_as_jax_arrays():
    def fn(p, table):
        return table.at[0].set(9.0)[p["i"]]

    assert solve(fn, {"i": ec.Box(0, 2, integer=True)}, args=(DATA,)).x == {"i": 1}


def in_a_loop(p):
    return jax.lax.fori_loop(0, 2, lambda _, total: total + (10 ** p["n"] - 0.01) ** 2, 0.0)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "fn,low,high,best",
    [
        (lambda p: (10 ** p["n"] - 1e-3) ** 2, -6, 0, -3),
        (in_a_loop, -6, 0, -2),
        (lambda p: abs(p["n"] ** -1 - 0.25), 1, 9, 4),
        (lambda p: 2 ** p["n"] / 1e20, 3, 100, 3),
        (lambda p: p["n"] * p["n"] * p["n"] / 1e20, 5, 10**7, 5),
    ],
)
def test_integer_coordinates_keep_pythons_arithmetic(fn, low, high, best, dtype):
    fit = solve(fn, {"n": ec.Box(low, high, integer=True)}, dtype=dtype)
    assert fit.x == {"n": best} and fit.fun == pytest.approx(float(fn(fit.x)), abs=1e-12)


def test_an_index_stays_an_integer_beside_an_exponent_but_cannot_be_both():
    space, table = {name: ec.Box(0, 2, integer=True) for name in "ik"}, jnp.array([3.0, 1.0, 2.0])
    assert solve(lambda p: table[p["i"]] * 10 ** -p["k"], space).x == {"i": 1, "k": 2}
    assert solve(lambda p: table[p["i"]] * 10 ** p["i"] % 7, space).fun == 3
    with pytest.raises(ValueError, match=r"negative exponent.*10\.0\*\*n"):
        solve(lambda p: table[p["i"]] * 10 ** -p["i"], space)
    with pytest.raises(ValueError, match="overflows"):
        solve(lambda p: 3 ** (40 * p["i"]) % 7, space)


def test_added_bits_are_refused_but_counted_or_joined_ones_are_not():
    def value(x):
        return 3 * x[0] + 2 * x[1] + x[2]

    with pytest.raises(ValueError, match=r"booleans.*astype\(int\)"):
        solve(value, ec.Bits(3), ec.GA(), constraints=lambda x: x[0] + x[1] - 1)
    rules = [lambda x: sum(x[:2]) - 1, lambda x: x[1] | x[2]]
    assert solve(value, ec.Bits(3), ec.GA(), maximize=True, constraints=rules).fun == 4


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[3],
        lambda x: x[-4],
        lambda x: jnp.exp(x)[3],
        jax.jit(lambda x: x[0] + x[7]),
        lambda x: x[np.array([0, 3])].sum(),
        lambda x: x[jnp.arange(3) + 1].sum(),
        lambda x: jnp.outer(x, x)[np.arange(2), np.array([0, 3])].sum(),
        lambda x: jax.lax.fori_loop(0, 2, lambda _, total: total + x[3], 0.0),
    ],
)
def test_an_index_past_the_end_is_refused(fn):
    with pytest.raises(IndexError, match="out of bounds"):
        solve(fn)


def test_a_table_too_short_for_the_space_is_refused_and_deliberate_wrapping_is_not():
    with pytest.raises(IndexError, match="out of bounds"):
        solve(lambda p, table: table[p["i"]], {"i": ec.Box(0, 3, integer=True)}, args=(DATA,))
    with pytest.raises(IndexError, match="out of bounds"):
        solve(lambda t, table: table[t].sum(), ec.Permutation(4), ec.GA(), args=(DATA,))
    with pytest.raises(IndexError, match="out of bounds"):
        solve(
            lambda t, d: d[t, jnp.roll(t, 1)].sum(), ec.Permutation(4), ec.GA(), args=(np.eye(3),)
        )
    wrapped = np.array([-1, 3, 4])
    assert solve(lambda x: bowl(jnp.take(x, wrapped, mode="wrap")) + 0 * x[wrapped[:1]][0]).fun == 0


@pytest.mark.parametrize(
    "draw",
    [
        np.random.default_rng(0).normal,
        lambda: np.random.rand(3),
        random.random,
        itertools.count().__next__,
    ],
)
def test_noise_from_outside_jax_is_not_frozen(draw):
    with pytest.raises(ValueError, match=r"in each call.*host"):
        solve(lambda x: bowl(x, draw()))
    with pytest.raises(ValueError, match="in each call"):
        solve(bowl, constraints=lambda x: x - draw())
    with pytest.raises(ValueError, match="the rng that it is given"):
        solve(bowl, algorithm=ec.GA(8, crossover=lambda a, b, rng: a + draw()))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: jax.random.gamma(jax.random.key(0), 2.0, (3,)),
        lambda: jax.random.beta(jax.random.key(0), 2.0, 3.0, (3,)),
        lambda: jax.random.randint(jax.random.key(0), (3,), -4, 5),
        lambda: jax.random.normal(jax.random.key(-1), (3,), "float32"),
    ],
)
@pytest.mark.slow
def test_a_fixed_key_draws_what_it_draws_outside(draw):
    np.testing.assert_allclose(solve(lambda x: bowl(x, draw())).x, draw(), atol=1e-4)
    with pytest.raises(ValueError, match="draws other numbers"):
        solve(lambda x: bowl(x, draw()), dtype="float64")


def test_data_that_jax_has_rounded_is_named_and_ruined_data_is_refused():
    assert "float32" not in solve(bowl, args=(jnp.array([1, 2.5, -4]),)).message
    assert "float32 arrays" in solve(bowl, args=(jnp.array(DATA),)).message
    times = 1.7e9 + 60 * np.arange(20.0)

    def delay(x, times):
        return bowl(x[0] + (times - 1.7e9) / 60, np.arange(20.0) + 2)

    with pytest.raises(ValueError, match=r"rounds to steps of 128.*NumPy"):
        solve(delay, args=(jnp.array(times),))
    assert solve(delay, args=(times,)).x[0] == pytest.approx(2)


def through_a_callback(centre, **options):
    def distance(x):
        return np.sum((np.asarray(x) - centre) ** 2, -1)

    return lambda x: jax.pure_callback(distance, jax.ShapeDtypeStruct((), x.dtype), x, **options)


def test_two_callbacks_are_two_objectives_and_one_compiles_once():
    for centre in (1 / 3, -3):
        fn = through_a_callback(centre, vmap_method="expand_dims")
        np.testing.assert_allclose(solve(fn).x, centre, rtol=1e-12)
    with compiling_nothing():
        solve(fn)


@pytest.mark.parametrize("dim", [3, 10])
def test_a_callback_gets_float64_on_any_thread_and_at_any_depth(dim):
    seen = set()

    def simulate(x, steps):
        seen.add((x.dtype.name, steps.dtype.name, jnp.sin(x).dtype.name))
        return np.sum((x - 1 / 3) ** 2), np.exp(1j * np.float64(x[0]))

    def fn(x):
        types = jax.ShapeDtypeStruct((), x.dtype), jax.ShapeDtypeStruct((), (1j * x).dtype)

        def step(total, i):
            value, phase = jax.pure_callback(simulate, types, x, i)
            return total + value * abs(phase), None

        return jax.lax.scan(step, 0.0, jnp.arange(1))[0]

    results = ec.sweep(ec.Problem(jax.jit(fn), ec.Box(-5, 5, dim)), ec.DE(8), runs=4, max_evals=60)
    np.testing.assert_allclose(
        results["fun"], ((results["x"] - 1 / 3) ** 2).sum("coordinate"), 1e-14
    )
    assert seen == {("float64", "int64", "float64")}


@pytest.mark.parametrize(
    "algorithm", [ec.DE(20), ec.CMAES(), ec.LSHADE(20)], ids=lambda a: type(a).__name__
)
@pytest.mark.parametrize("stop_at", [None, 5])
@pytest.mark.slow
def test_every_evaluation_of_a_noisy_problem_is_counted(algorithm, stop_at):
    calls = []

    def fn(x, key):
        io_callback(lambda _: calls.append(1), None, x)
        return bowl(x) + jax.random.normal(key)

    options = {"noisy": True, "max_evals": 500, "callback": lambda fit: fit.nit == stop_at}
    fit = solve(fn, algorithm=algorithm, **options)
    assert len(calls) == fit.nfev and (fit.nfev == 500) == (stop_at is None)
    assert fit.fun == pytest.approx(float(bowl(fit.x)), abs=0.8)  # the mean of 25 draws


def test_a_changed_file_is_read_again(tmp_path):
    path = str(tmp_path / "centre.npy")
    for centre in (0.5, 3.0):
        np.save(path, np.full(3, centre))
        np.testing.assert_allclose(solve(lambda x: bowl(x, jnp.load(path))).x, centre)


@pytest.mark.slow
def test_a_changed_global_takes_effect_in_an_operator_and_in_the_users_algorithm():
    names = {"ec": ec, "jnp": jnp, "POINT": 1.0}
    exec(
        "def there(x, parent, domain, rng): return jnp.full_like(x, POINT)\n"
        "class Jumping(ec.DE):\n"
        "    def propose(self, search, ctx): return there(search.population, 0, 0, 0), search",
        names,
    )
    for point in (1.0, 2.0):
        names["POINT"] = point
        for algorithm in (ec.DE(8, CR=1, repair=names["there"]), names["Jumping"](8)):
            problem = ec.Problem(lambda x, c: ((x - c) ** 2).sum(), BOX, (point,))
            for each in (problem, problem.replace(fn=ec.host(problem.fn))):
                assert ec.minimize(each, algorithm=algorithm, max_generations=2).fun == 0
            assert ec.run(problem, algorithm, jax.random.key(0), max_generations=2).fun == 0
    with compiling_nothing():
        ec.minimize(problem, algorithm=algorithm, max_generations=2)


@pytest.mark.parametrize("is_used_first", [True, False])
def test_the_users_jitted_function_works_before_and_after_and_gets_every_digit(is_used_first):
    data = DATA.copy()
    plain = lambda x: bowl(x, data)  # noqa: E731
    jitted = jax.jit(plain)
    if is_used_first:
        jitted(jnp.zeros(3))
    for fn in (plain, jitted):
        np.testing.assert_allclose(solve(fn).x, data, rtol=1e-12)
        assert jitted(jnp.zeros(3)) == pytest.approx(0.14) == plain(jnp.zeros(3))
    assert (jnp.zeros(3) - data).dtype == np.float32


def writes_to(x):
    x[0] = 0
    return x.sum()


@pytest.mark.parametrize(
    "fn,message,advises_host",
    [
        (lambda x, y: 0, r"called as lambda\(x\), but it takes \(x, y\)", False),
        (lambda x: (x[0],), "got tuple. Return only the value", False),
        (lambda x: None, "lack a return", False),
        (lambda x: x, r"got shape \(3,\). Combine", False),
        (lambda x: x[0] * 1j, "complex", False),
        (lambda x: x @ np.ones(4), "contracting dimensions", False),
        (lambda x: undefined, "undefined", False),  # noqa: F821
        (lambda x: DATA[x.argmax()], r"jnp\.asarray\(table\)", False),
        (lambda x: [1, 2, 3][x.argmax()], "make the list an array", True),
        (lambda x: max(x), "jnp.where", True),
        (lambda x: x[x > 0].sum(), r"jnp\.where\(mask", True),
        (lambda x: np.linalg.norm(x), "NumPy code", True),
        (lambda x: float(f"{x[0]:.3f}"), "NumPy code", True),
        (writes_to, "NumPy code", True),
    ],
)
def test_the_message_fits_the_cause(fn, message, advises_host):
    with pytest.raises((TypeError, ValueError, NameError), match=message) as caught:
        solve(fn)
    said = str(caught.value) + str(getattr(caught.value, "__notes__", ""))
    assert ("host(" in said) == advises_host


def test_rewriting_falls_back_to_the_plain_program_and_can_be_switched_off(monkeypatch):
    def run(then=lambda value: value):  # another operation makes a new program
        box = ec.Box(-2, 2, 10)
        return solve(lambda x: then(bowl(jnp.sin(x), 0.5)), box, max_generations=5).fun

    def broken(*_):
        used.append(1)
        raise NotImplementedError("an operation of a newer JAX")

    expected, used = run(), []
    monkeypatch.setattr(padding, "_reduced", broken)
    monkeypatch.setattr(costly, "interpret", broken)
    assert run(abs) == pytest.approx(expected) and used
    used.clear()
    monkeypatch.setenv("EVOJAX_CORE_REWRITE", "0")
    assert run() == pytest.approx(expected) and not used


@pytest.mark.slow
def test_a_program_that_drops_out_of_the_cache_is_freed(monkeypatch):
    """`bench.memory` measures what this is for: memory that levels off over many objectives."""
    monkeypatch.setattr(programs.cache, "_slot", Memo(1)._slot)
    monkeypatch.setattr("evojax_core.tracing.arguments._samplers", Memo(1))

    def executables_after(power):  # an integer exponent is part of a program
        problem, de = ec.Problem(lambda x, k: bowl(x, 2 * k) ** power, BOX, (0.5,)), ec.DE(5)
        ec.minimize(problem, algorithm=de, max_generations=1)
        ec.run(problem, de, jax.random.key(0), max_generations=1)
        gc.collect()
        gc.collect()  # the first frees what JAX's caches are keyed by
        return len(get_backend().live_executables())

    first = executables_after(2)
    assert executables_after(3) <= first >= executables_after(4)


@pytest.mark.parametrize("number", [float, np.array, jnp.array])
@pytest.mark.parametrize("container", [dict, FrozenDict])
def test_a_dict_in_args_keeps_its_order(number, container):
    def fn(x, table):
        return sum((x[i] - value) ** 2 for i, value in enumerate(table["inner"].values()))

    keys = ["z", "a", 3] if container is dict else "zam"
    table = container({"inner": {key: number(i + 1.0) for i, key in enumerate(keys)}})
    assert solve(fn, args=(table,)).x == pytest.approx([1, 2, 3])


def guarded(x):
    try:
        return float(np.sum((x - 1) ** 2))
    except Exception:
        return 1e10


@pytest.mark.parametrize(
    "options",
    [
        {"fn": guarded},
        {"fn": lambda x: x[0] + guarded(x)},
        {"fn": lambda x: sys.modules[__name__].guarded(x)},
        {"fn": bowl, "constraints": lambda x: guarded(x) - 1},
    ],
)
def test_an_error_of_tracing_that_the_function_swallows_is_noticed(options):
    with pytest.raises(ValueError, match=r"`except` may have swallowed.*host"):
        solve(**options)


def test_a_harmless_except_and_a_constant_are_not_refused():
    def fn(x):
        try:
            return bowl(x, {}["centre"])
        except KeyError:
            return bowl(x)

    assert solve(fn).fun == 0 and solve(lambda x: 5.0).fun == 5


def test_an_integer_division_by_zero_is_a_failed_evaluation():
    for fn, best in ((lambda p: 10 // p["n"] + p["n"], 6), (lambda p: 12 % p["n"] + p["n"], 1)):
        fit = solve(fn, {"n": ec.Box(0, 10, integer=True)})
        assert fit.fun == fn(fit.x) == best and fit.nfail > 0


def test_rounded_data_still_equal_what_they_were_rounded_from():
    rounded = jnp.array([0.1, 0.1, 0.2])
    assert solve(lambda x: bowl(x, jnp.sum(rounded == DATA[0]))).x == pytest.approx(2)
    assert solve(lambda x: bowl(x, jnp.where(rounded > 0.15, 1, x[0]))).dtype == "float64"


def test_a_cache_in_the_function_is_filled_with_numbers_and_not_tracers():
    class Model:
        @functools.cached_property
        def centre(self):
            return jnp.arange(3.0)

    model, centre, kept = Model(), functools.cache(lambda: jnp.arange(3.0)), {}
    for fn in (lambda x: bowl(x, centre()), lambda x: bowl(x, model.centre)):
        assert fn(solve(fn).x) < 1e-12
    with pytest.raises(ValueError, match="Empty that cache"):
        solve(lambda x: bowl(x, kept.setdefault("centre", jnp.arange(3.0) / 7)))


def test_data_from_pandas_and_masks_get_their_own_remedy():
    with pytest.raises(TypeError, match=r"\.to_numpy\(\)"):
        solve(lambda x, y: ((x[0] * y) ** 2).sum(), args=(pd.Series(DATA),))
    with pytest.raises(TypeError, match=r"jnp\.where\(mask"):
        solve(lambda x: DATA[x].sum(), ec.Bits(3), ec.GA())
