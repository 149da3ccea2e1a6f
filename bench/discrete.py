"""The default on bits and permutations, beside the genetic algorithm.

    python -m bench.discrete [--instances 10 11 12] [--runs 5] [--budget 10000] [tour knapsack ...]

The figure is the mean, and then the worst, distance from the optimum in percent. The optimum of a
tour comes from integer programming, and that of a knapsack from dynamic programming. For the other
problems it is the best value that any run has found. The default was tuned on instances below 10.
"""

import argparse
import time

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse
from jax import lax

import evojax_core as ec


def distances(rng, n):
    places = rng.uniform(size=(n, 2))
    return np.linalg.norm(places - places[:, None], axis=-1)


def shortest_tour(distance):
    """Two edges meet at each city, and each subtour that appears is forbidden in turn."""
    n, (i, j) = len(distance), np.triu_indices(len(distance), 1)
    cities = np.arange(n)[:, None]
    rules = [scipy.optimize.LinearConstraint((cities == i) | (cities == j), 2, 2)]
    while True:
        found = scipy.optimize.milp(
            distance[i, j],
            integrality=1,
            bounds=(0, 1),
            constraints=rules,
            options={"mip_rel_gap": 0},
        )
        edges = scipy.sparse.coo_array((found.x.round(), (i, j)), (n, n)).toarray()
        count, loops = scipy.sparse.csgraph.connected_components(edges, directed=False)
        if count == 1:
            return found.fun
        inside = loops == np.arange(count)[:, None]
        rules.append(
            scipy.optimize.LinearConstraint(inside[:, i] & inside[:, j], 0, inside.sum(1) - 1)
        )


def tour_length(order, distance):
    return jnp.sum(distance[order, jnp.roll(order, 1)])


def tour(rng, n=100):
    distance = distances(rng, n)
    return ec.Problem(tour_length, ec.Permutation(n), (distance,), optimum=shortest_tour(distance))


def knapsack(rng, n=500, spread=None):
    weight = rng.integers(1, 1000, n)
    noise = (
        rng.integers(1, 1000, n) if spread is None else weight + rng.integers(-spread, spread, n)
    )
    value, room = np.maximum(noise, 1), weight.sum() // rng.integers(2, 6)
    best = np.zeros(room + 1)
    for w, v in zip(weight, value):
        best[w:] = np.maximum(best[w:], best[:-w] + v)
    return ec.Problem(
        lambda x, value, weight, room: x @ value,
        ec.Bits(n),
        (1.0 * value, 1.0 * weight, float(room)),
        lambda x, value, weight, room: x @ weight - room,
        optimum=best[-1],
        maximize=True,
    )


def assignment(rng, n=30):
    """The quadratic assignment problem."""
    flow = rng.exponential(size=(n, n)) * (rng.uniform(size=(n, n)) < 0.4)

    def cost(place, flow, distance):
        return jnp.sum(flow * distance[place[:, None], place])

    return ec.Problem(cost, ec.Permutation(n), (flow, distances(rng, n)))


def flow_shop(rng, jobs=20, machines=10):
    def makespan(order, times):
        def machine(ready, durations):
            total = jnp.cumsum(durations)
            return total + lax.cummax(ready - total + durations), None

        return lax.scan(machine, 0 * times[0], times[:, order])[0][-1]

    return ec.Problem(
        makespan, ec.Permutation(jobs), (1.0 * rng.integers(1, 100, (machines, jobs)),)
    )


def spin_glass(rng, n=100):
    def energy(up, couplings):
        return (2.0 * up - 1) @ couplings @ (2.0 * up - 1)

    couplings = rng.normal(size=(n, n)) * (rng.uniform(size=(n, n)) < 0.05)
    return ec.Problem(energy, ec.Bits(n), (couplings,))


def landscape(rng, n=64, k=4):
    """Kauffman's NK model."""
    links = np.array([[i, *rng.choice(np.delete(np.arange(n), i), k, False)] for i in range(n)])

    def fitness(bits, links, tables):
        return jnp.mean(tables[jnp.arange(n), jnp.sum(bits[links] << np.arange(k + 1), axis=1)])

    args = jnp.asarray(links), rng.uniform(size=(n, 2 << k))
    return ec.Problem(fitness, ec.Bits(n), args, maximize=True)


PROBLEMS = {
    "tour": tour,
    "knapsack": knapsack,
    "correlated_knapsack": lambda rng: knapsack(rng, spread=100),
    "assignment": assignment,
    "flow_shop": flow_shop,
    "spin_glass": spin_glass,
    "landscape": landscape,
}


def gaps(problem, values):
    """In percent, for each of several arrays of results."""
    best = problem.optimum or (np.max if problem.maximize else np.min)(np.hstack(values))
    return [100 * abs(each / best - 1) for each in values]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--instances", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--budget", type=int, default=10_000, help="times D")
    given, solvers = parser.parse_args(), {"default": None, "Restart(GA())": ec.Restart(ec.GA())}
    print(f"{'problem':21}{'solver':15}mean gap  worst gap  seconds a run")
    for name in given.names:
        found, seconds = [], dict.fromkeys(solvers, 0.0)
        for problem in (PROBLEMS[name](np.random.default_rng(i)) for i in given.instances):
            values = []
            for label, algorithm in solvers.items():
                ec.sweep(problem, algorithm, runs=given.runs, max_evals=1)
                began = time.perf_counter()
                results = ec.sweep(
                    problem, algorithm, runs=given.runs, max_evals=given.budget * problem.dim
                )
                seconds[label] += time.perf_counter() - began
                assert results["feasible"].all() or given.budget < 100
                values.append(results["fun"].values)
            found.append(gaps(problem, values))
        for label, own in zip(solvers, np.swapaxes(found, 0, 1)):
            figures = f"{own.mean():8.3f}{own.max():11.3f}{seconds[label] / own.size:15.2f}"
            print(f"{name:21}{label:15}{figures}", flush=True)


if __name__ == "__main__":
    main()
