"""Whether derivatives ever cost the default a success: with them and without, at equal time.

    python -m bench.derivatives [--runs 25] [--dim 10] [--part 1/2]

The problems are the 36 test functions, the scalable ones also shifted and rotated, and some whose
derivatives are of no use. A run succeeds within 1e-6 of the optimum. With derivatives it must also
do so within the time that a run without them takes to spend its whole budget. The p-value is that
of Fisher's one-sided test that the rate has fallen.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

import evojax_core as ec


def with_gradient_noise(problem):
    """The same values, with an error in each slope that is as large as the gradient."""
    fn = jax.custom_jvp(lambda x: problem.fn(x))

    @fn.defjvp
    def _(primals, tangents):
        value, gradient = jax.value_and_grad(problem.fn)(*primals)
        error = jnp.linalg.norm(gradient) * jnp.sin(1e7 * jnp.cumsum(primals[0]))
        return value, (gradient + error) @ tangents[0]

    return problem.replace(fn=fn, name=f"{problem.name}, noisy gradient")


def awkward(dim):
    rastrigin = ec.problems.get("rastrigin", dim, shifted=True)
    valley = ec.problems.get("schwefel_1_2", dim, shifted=True, rotated=True)
    centre = valley.solutions[0]

    def ripples(x):
        return valley.fn(x) * (1 + 0.01 * jnp.sin(1e5 * jnp.sum(x - centre)))

    def plateau(x):
        return jnp.minimum(jnp.sum((x - centre) ** 2), (0.5 * np.ptp(valley.space.extremes())) ** 2)

    return [
        valley.replace(fn=lambda x: jnp.floor(valley.fn(x)), name="terraced valley"),
        rastrigin.replace(fn=lambda x: jnp.floor(4 * rastrigin.fn(x)), name="terraced rastrigin"),
        valley.replace(fn=plateau, name="plateau"),
        valley.replace(fn=ripples, name="rippled valley"),
        with_gradient_noise(valley),
        with_gradient_noise(rastrigin),
    ]


def timed(problem, **options):
    began = time.perf_counter()
    fit = ec.minimize(problem, progress=False, **options)
    return fit.success, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--dim", type=int, default=10)
    parser.add_argument("--part", default="1/1", help="One of so many shares of the problems.")
    given = parser.parse_args()
    rotated = [
        ec.problems.get(name, given.dim, shifted=True, rotated=True, seed=1)
        for name in ec.problems.names("benchmark", "scalable")
    ]
    problems = [*awkward(given.dim), *ec.problems.select(dims=[given.dim]), *rotated]
    part, parts = map(int, given.part.split("/"))
    print(f"{'problem':50}without  with      p  median ms without  with")
    for problem in problems[part - 1 :: parts]:
        timed(problem, max_evals=1)
        limit = np.median([timed(problem, gradient=False)[1] for _ in range(4)][1:])
        options = {"target": problem.optimum + 1e-6, "seed": 11}
        (old, before), (new, after) = np.transpose(
            [
                [
                    timed(problem, gradient=gradient, run=run, **options)
                    for gradient in (False, True)
                ]
                for run in range(given.runs)
            ],
            (1, 2, 0),
        )
        old, new = int(old.sum()), int(np.sum(new * (after <= limit)))
        table = [[old, given.runs - old], [new, given.runs - new]]
        print(
            f"{problem.name:50}{old:7}{new:6}{scipy.stats.fisher_exact(table, 'greater')[1]:7.2f}"
            f"{1e3 * np.median(before):19.0f}{1e3 * np.median(after):6.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
