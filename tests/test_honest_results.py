"""Constraints, bounds, start points and the word "converged" mean what they say."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse

import evojax_core as ec
from evojax_core.core import memory
from evojax_core.engines.compiled import CompiledEngine
from tests.conftest import cpu_only, solve
from tests.zoo import bowl_problem, name_of, with_local_search

both_engines = pytest.mark.parametrize("mark", [lambda fn: fn, ec.host], ids=["traced", "host"])


def bowl(x, centre=3.0):
    return ((x - centre) ** 2).sum()


@both_engines
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1.0, 1e6])
def test_an_equalitys_tolerance_follows_its_scale_and_is_never_looser_than_1e_4(mark, unit):
    total = ec.equality(lambda x, unit: [x[0] + x[1] - unit, x[2] / unit - 0.5])
    fn = mark(lambda x, unit: bowl(x / unit, 0.8))
    fit = solve(fn, [(0, unit)] * 3, ec.DE(40, F=0.7), args=(unit,), constraints=total)
    assert fit.feasible and abs(fit.x[0] + fit.x[1] - unit) <= min(1e-3 * unit, 1.001e-4)
    assert 0.9e-4 < fit.x[2] / unit - 0.5 <= 1.001e-4 or unit == 1e6


@both_engines
@pytest.mark.slow
def test_an_equality_with_a_small_sum_in_a_wide_box(mark):
    total = ec.equality(lambda x: x.sum() - 5e-5)
    fit = solve(mark(lambda x: x[0] + 2 * x[1]), [(0, 1)] * 2, None, constraints=total)
    assert fit.success and fit.x == pytest.approx([5e-5, 0], abs=6e-8)


@both_engines
def test_a_given_tolerance_is_kept_and_a_boolean_equality_holds_when_true(mark):
    rules = [ec.equality(lambda x: x[0] - 1, 0.5), ec.equality(lambda x: x[1] < 2)]
    assert solve(mark(bowl), constraints=rules).x == pytest.approx([1.5, 2, 3], abs=1e-3)


@both_engines
def test_scipys_constraints_give_scipys_answer(mark):
    rules = [
        optimize.LinearConstraint(
            sparse.csr_array([[1, 1, 0], [1, -1, 0]]), [-np.inf, 0.5], [2, 0.5]
        ),
        optimize.NonlinearConstraint(lambda x: [x[2] ** 2, x[0]], [1, -9], [4, 9]),
        {"type": "ineq", "fun": lambda x, most: most - x[2], "args": (1.5,)},
    ]
    bounds, x0 = optimize.Bounds(0, 3), np.ones(3)
    fit = solve(mark(lambda x: bowl(x)[None]), bounds, ec.DE(60, F=0.7), constraints=rules, x0=x0)
    assert fit.x == pytest.approx([1.25, 0.75, 1.5], abs=2e-4) and fit.success
    assert solve(mark(bowl), constraints=optimize.Bounds(-1, [1, 2, 4])).x == pytest.approx(
        [1, 2, 3], abs=1e-4
    )


@pytest.mark.slow
def test_scipys_flags_and_callbacks():
    fit = solve(lambda x: bowl(x, 1.3), ec.Box(0, 5, integer=np.array([1, 0, 1])))
    assert fit.x == pytest.approx([1, 1.3, 1])

    def enough(intermediate_result):
        if intermediate_result.nit == 3:
            raise StopIteration

    assert (fit := solve(bowl, callback=enough)).stop == "callback" and fit.nit == 3
    assert solve(bowl, callback=lambda *, intermediate_result: True).nit == 0
    rules = {optimize.NonlinearConstraint(lambda x: x[0], -np.inf, 1)}
    fit = solve(lambda x, a, b: bowl(x, a * b), args=[1, 2], constraints=rules)
    assert fit.x == pytest.approx([1, 2, 2], abs=1e-4)
    with pytest.raises(TypeError, match="maxiter is max_generations"):
        solve(bowl, maxiter=5)
    with pytest.raises(TypeError, match=r"callback is called with the result.*\(xk, convergence\)"):
        solve(bowl, callback=lambda xk, convergence: None)
    with pytest.raises(TypeError, match=r"constraint is called with x alone.*\(x, a, b\)"):
        solve(bowl, args=(1.0,), constraints=lambda x, a, b: x)


@pytest.mark.parametrize("algorithm", [None, ec.LSHADE(), ec.CMAES()], ids=name_of)
@pytest.mark.slow
def test_infinite_bounds(algorithm):
    bounds = [(None, None), (0, np.inf), (-np.inf, -2e3), (1, None), (-1, 1)]
    centre = np.array([-1234.5, 1e-3, -1e6, -4, 0.25])
    fit = solve(lambda x: bowl(x / centre, 1), bounds, algorithm)
    assert fit.success and fit.x == pytest.approx([-1234.5, 1e-3, -1e6, 1, 0.25], rel=1e-6)


def test_an_objective_that_falls_for_ever_is_no_success():
    fit = solve(lambda p: p["v"] - p["n"], {"v": (0, 1), "n": ec.Box(0, np.inf, integer=True)})
    assert not fit.success and "no optimum" in fit.message and fit.x["n"] > 10**14


@pytest.mark.parametrize(
    "algorithm", [None, ec.DE(), ec.LSHADE(), ec.CMAES(), ec.IPOP()], ids=name_of
)
@pytest.mark.parametrize("lower,upper", [(-1e20, 1e20), (-1e30, 1e30), (0, 10**30)])
@pytest.mark.slow
def test_huge_bounds_that_stand_for_none(algorithm, lower, upper):
    if lower == 0 and name_of(algorithm) == "DE":  # clipping would put every member on that bound
        algorithm = algorithm.replace(repair="midpoint")
    assert solve(bowl, [(lower, upper)] * 3, algorithm, max_evals=10**5).x == pytest.approx(3)


@pytest.mark.parametrize("algorithm", [ec.GA(4), ec.GA(2, mutation_rate=0.05), ec.ES(4, mu=2)])
def test_a_small_population_that_meets_by_chance_has_not_converged(algorithm):
    results = ec.sweep(ec.Problem(bowl, [(-5, 5)] * 2), algorithm, runs=40)
    assert results["fun"].where(results["stop"] == "converged", 0).max() < 1e-4


@pytest.mark.parametrize("dim", [3, 10])
def test_stopping_as_converged_costs_nothing(dim):
    problem = ec.Problem(lambda x: abs(x - 1).sum(), ec.Box(-5, 5, dim))
    options = {"grid": {"CR": [0.2, 0.5]}, "runs": 10, "max_evals": 200_000}
    stopped = ec.sweep(problem, ec.DE(F=0.6), **options)
    spent = ec.sweep(problem, ec.DE(F=0.6), until_converged=False, **options)
    assert (stopped["stop"] == "converged").all() and (stopped["fun"] == spent["fun"]).all()


def test_cmaes_goes_on_looking_until_it_has_seen_a_finite_value():
    problem = ec.Problem(lambda x: jnp.where((x > 3.5).all(), bowl(x, 4), jnp.nan), [(-5, 5)] * 2)
    results = ec.sweep(problem, ec.CMAES(), runs=20)
    converged = results["stop"] == "converged"
    assert results["success"].all() and converged.sum() >= 18
    assert results["fun"][converged].max() < 1e-12


@with_local_search
def test_nothing_finite_is_never_convergence_and_a_single_point_always_is(algorithm):
    fit = ec.minimize(bowl_problem(hole=np.inf), algorithm=algorithm, max_evals=20_000)
    assert fit.stop == "max_evals"
    fit = ec.minimize(bowl_problem(lower=0.5, upper=0.5), algorithm=algorithm)
    assert (fit.stop, fit.nit) == ("converged", 0)


@with_local_search
@pytest.mark.slow
def test_the_answer_is_never_worse_than_any_start_point_at_a_padded_dimension(algorithm):
    starts = np.array([[-1.0], [0.0], [3.0]]) * np.ones(26)
    for max_evals in (3, 200):
        fit = solve(
            bowl,
            ec.Box(-5, 5, 26),
            algorithm,
            x0=starts,
            max_evals=max_evals,
            history=True,
            until_converged=not algorithm.needs_derivatives,
        )
        assert (fit.fun, fit.nfev) == (0, max_evals) and (fit.history["best_f"] == 0).all()


@pytest.mark.parametrize(
    "algorithm", [ec.OpenES(4), ec.PGPE(4), ec.SNES(4), ec.CMAES(4)], ids=name_of
)
@pytest.mark.slow
def test_start_points_are_counted_and_leave_the_search_as_it_was(algorithm):
    calls, starts = [], np.linspace(-1, 1, 18).reshape(6, 3)
    logged = ec.host(lambda x: calls.append(x) or bowl(x))
    fit = solve(logged, algorithm=algorithm, x0=starts, max_generations=2, history=True)
    assert fit.nfev == len(calls) == 6 + 3 * 4 + algorithm.answers_with_mean
    assert fit.history["evals"].values.tolist() == [10, 14, fit.nfev]
    np.testing.assert_array_equal(calls[:6], starts)
    with jax.enable_x64():
        state = algorithm.init(ec.run_key(0), [(-5, 5)] * 3, x0=starts)
        for _ in range(3):
            x, state = algorithm.ask(state)
            state = algorithm.tell(state, jax.vmap(bowl)(x))
    np.testing.assert_allclose(calls[14:18], x, rtol=1e-12)


def test_a_models_own_parameters_are_a_start_point():
    problem = ec.Problem(lambda p: bowl(p["w"]), ec.Unbounded({"w": jnp.full(4, 3.0)}))
    assert ec.run(problem, ec.OpenES(8), jax.random.key(0), max_generations=3).fun == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "box",
    [
        ec.Box(3e9, 4e9, 2, integer=True),
        ec.Box(-(2**31) + 200, 2**31 - 200, integer=True),
        ec.Box(1e-320, 1, 2, log=True),
        ec.Box(1e-50, 1e-30, 2, log=True),
        ec.Box(5e-324, 1, 2),
        ec.Box(-1, -1e-310, 2),
    ],
)
@pytest.mark.slow
def test_extreme_bounds_are_kept(box, dtype):
    for sign in (1.0, -1.0):
        x = solve(lambda x, sign: sign * jnp.sum(1.0 * x), box, args=(sign,), dtype=dtype).x
        assert np.all((box.lower <= np.float64(x)) & (np.float64(x) <= box.upper))


@pytest.mark.parametrize(
    "box,dtype",
    [
        (ec.Box(3e9, 4e9, integer=True), "float32"),
        (ec.Box(0, 1e19, integer=True), "float64"),
        (ec.Box(2**24 + 1, 2**24 + 1, 2, integer=True), "float32"),
        (ec.Box(1e-50, 1e-45, 2, log=True), "float32"),
        (ec.Box(0.1, 0.1 + 1e-10, 2), "float32"),
    ],
)
def test_bounds_that_the_dtype_cannot_keep_are_refused(box, dtype):
    for fn in (jnp.sum, ec.host(np.sum)):
        with pytest.raises(ValueError, match=f"Coordinate 0 has bounds.*{dtype}"):
            solve(fn, box, dtype=dtype)


@cpu_only
def test_a_pace_learned_on_cheap_data_is_not_used_on_costly_data(monkeypatch):
    solve(bowl, args=(1.0,), max_generations=10**4)
    advance, lengths = CompiledEngine.advance, []

    def slow(self, tile, until, *rest):
        lengths.append(until - tile.generation)
        time.sleep(0.3)
        return advance(self, tile, until, *rest)

    monkeypatch.setattr(CompiledEngine, "advance", slow)
    solve(bowl, args=(2.0,), max_generations=2)
    assert lengths == [1, 1, 1]


@pytest.mark.slow
def test_fields_of_the_users_search_are_not_mistaken_for_hooks():
    class Search(ec.Record):
        population: jax.Array
        scores: ec.Scores
        size: jax.Array  # of a step
        mean: jax.Array  # of the values

    class Climbers(ec.Algorithm):
        pop_size: int = ec.count(8)

        def setup(self, ctx):
            zero = jnp.zeros((), ctx.domain.dtype)
            return Search(ctx.domain.sample(8, ctx.rng), ctx.unscored(8), zero, zero)

        def propose(self, search, ctx):
            return search.population + 0.3 * ctx.rng.normal(search.population.shape), search

        def update(self, search, x, scores, ctx):
            old = search.population, search.scores
            x, scores = ec.select(scores.beats(search.scores), (x, scores), old)
            return search.replace(population=x, scores=scores)

    history = solve(bowl, algorithm=Climbers(), max_generations=9, history=True).history
    assert (history["spread"] > 0).all() and (history["mean_f"].diff("generation") <= 0).all()
    noisy = lambda x, key: bowl(x) + 0.01 * jax.random.normal(key)  # noqa: E731
    assert solve(noisy, algorithm=Climbers(), noisy=True, max_evals=4000).x == pytest.approx(3, 0.1)


@pytest.mark.parametrize(
    "make,message",
    [
        (lambda: ec.Box(0, 1, 2 * 10**9), "2,000,000,000 coordinates"),
        (lambda: ec.Bits(2 * 10**9), "Reduce the dimension"),
        (lambda: solve(bowl, history=ec.History(10**9), max_evals=10**10), "Reduce dense"),
        (lambda: ec.History(snapshots=range(10**9)), "the limit"),
    ],
)
def test_what_would_fill_the_memory_is_refused_first(make, message, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "16000")
    with pytest.raises((MemoryError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    "membership,file",
    [("0::/jobs/7/step", "jobs/7/memory.max"), ("4:memory:/gone", "memory/memory.limit_in_bytes")],
)
def test_the_limits_of_containers_and_slurm_are_seen(tmp_path, monkeypatch, membership, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("300000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "self").write_text(f"7:cpu:/other\n{membership}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(memory, "_machine_limit", memory._machine_limit.__wrapped__)
    with pytest.raises(MemoryError, match=r"the 0\.3 GB"):
        ec.sweep(ec.Problem(bowl, [(0, 1)] * 3), ec.DE(), runs=10**7)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "50")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert memory.available() == 100 * 2**20
