"""Tuning models on small budgets: the default beside Optuna's TPE and random search.

    python -m bench.tuning [--seeds 20] [--solvers default tpe random] [tuning | held-out | names]

It gives the median loss of each solver at each budget, and its mean rank among the solvers' runs
with the same seed. TPE and random search know no budget, so their short runs are the beginnings of
their long ones. So are the default's, which plans alike for all of these budgets.
"""

import argparse

import numpy as np
import optuna
import scipy.stats
import threadpoolctl

import evojax_core as ec
from bench.tuning_problems import HELD_OUT, TUNING

BUDGETS = np.array([50, 100, 300])
HALVES = {"tuning": TUNING, "held-out": HELD_OUT}


def default(fn, space, seed, evals, algorithm=None):
    fit = ec.minimize(
        ec.host(fn), space, algorithm=algorithm, max_evals=evals, seed=seed, progress=False
    )
    return fit.evaluations["fun"].values


def suggested(trial, name, part):
    if isinstance(part, ec.Choice):
        return trial.suggest_categorical(name, list(part.options))
    box = part if isinstance(part, ec.Box) else ec.Box(*part)
    if box.integer:
        return trial.suggest_int(name, int(box.lower[0]), int(box.upper[0]), log=box.log)
    return trial.suggest_float(name, box.lower[0], box.upper[0], log=box.log)


def by_optuna(sampler):
    def solve(fn, space, seed, evals):
        def objective(trial):  # Optuna would learn nothing from a NaN
            value = fn({name: suggested(trial, name, part) for name, part in space.items()})
            return value if np.isfinite(value) else np.inf

        study = optuna.create_study(sampler=sampler(seed=seed))
        study.optimize(objective, evals)
        return [trial.value for trial in study.trials]

    return solve


SOLVERS = {
    "default": default,
    "tpe": by_optuna(optuna.samplers.TPESampler),
    "random": by_optuna(optuna.samplers.RandomSampler),
}


def losses(solve, name, seeds, budgets=BUDGETS):
    """A row for each seed, and a column for each budget."""
    runs = np.array([solve(*(TUNING | HELD_OUT)[name], seed, budgets[-1]) for seed in seeds])
    return np.minimum.accumulate(np.where(np.isfinite(runs), runs, np.inf), axis=1)[:, budgets - 1]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(HALVES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    given, ranks = parser.parse_args(), []
    optuna.logging.disable_default_handler()
    threadpoolctl.threadpool_limits(1)
    print(f"{'problem':21}{'solver':9}median loss at {BUDGETS}, and mean rank")
    for name in (name for asked in given.names for name in HALVES.get(asked, [asked])):
        found = [losses(SOLVERS[solver], name, range(given.seeds)) for solver in given.solvers]
        ranks.append(scipy.stats.rankdata(found, axis=0).mean(axis=1))
        for solver, own, rank in zip(given.solvers, found, ranks[-1]):
            medians = "".join(f"{loss:10.5f}" for loss in np.median(own, axis=0))
            print(f"{name:21}{solver:9}{medians}  {rank.round(2)}", flush=True)
    for solver, rank in zip(given.solvers, np.mean(ranks, axis=0)):
        print(f"{'mean rank':21}{solver:9}{rank.round(2)}")


if __name__ == "__main__":
    main()
