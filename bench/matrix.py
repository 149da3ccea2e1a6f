"""Every algorithm through every interface, beside the fastest peer that can do the job.

    python -m bench.matrix --seed 2

Sizes, dtypes and extras are drawn from the seed. A third of the rows sit at an end of a range.
"""

import argparse
import csv
import itertools
import math
import statistics
import sys

import jax
import numpy as np
import xarray  # noqa: F401  (imports are not part of anyone's first call)

import evojax_core as ec
from bench import matrix_extras, ours, peers
from bench.objectives import ackley, rastrigin, rosenbrock
from bench.timing import OURS, lead, machine, race
from bench.workload import CR, F, Workload

# For each algorithm, evosax's nearest one. Where it has no counterpart, that one does less.
NEAREST = {
    "DE": "DifferentialEvolution",
    "JADE": "DifferentialEvolution",
    "SHADE": "DifferentialEvolution",
    "LSHADE": "DifferentialEvolution",
    "JSO": "DifferentialEvolution",
    "LSRTDE": "DifferentialEvolution",
    "ES": "SAMR_GA",
    "GA": "SimpleGA",
    "CMAES": "CMA_ES",
    "SepCMAES": "Sep_CMA_ES",
    "OpenES": "Open_ES",
    "PGPE": "PGPE",
    "SNES": "SNES",
    "ARS": "ARS",
    "CRFMNES": "CR_FM_NES",
}
MINIONPYS = {
    "JADE": "JADE",
    "SHADE": "LSHADE",
    "LSHADE": "LSHADE",
    "JSO": "jSO",
    "LSRTDE": "LSRTDE",
}
# evosax has no restarts, so pycma is their peer.
RESTARTS = {
    "Restart": {"incpopsize": 1},
    "IPOP": {},
    "BIPOP": {"bipop": True},
    "Portfolio": {"bipop": True},
}
# What each interface can be given, and the form of evosax that stands in for it.
INTERFACES = {
    "eager": (["constraints"], "eager"),
    "scan": (["runs", "constraints"], "one program"),
    "run": (["runs", "constraints", "stop_rules"], "one program"),
    "minimize": (["history", "constraints", "stop_rules"], "one program"),
    "host": ([], "host"),
    "sweep": (["runs", "history", "constraints", "stop_rules"], "threads"),
    "command": (["runs", "history", "constraints", "stop_rules"], "script"),
}
RANGES = {"runs": (1, 10_000), "members": (10, 16_384), "dim": (2, 1000)}
WORK = 4e7  # in a job, as counted by `cost`: about a second for evosax
GENERATIONS = 4, 2000


def cost(name, runs, members, dim):
    """Roughly, of one generation."""
    if name == "CMAES" or name in RESTARTS:
        return runs * (members * (dim + 10 + dim**2 / 100) + dim**3 / 200 + 4 * dim**2)
    if NEAREST[name] == "DifferentialEvolution":  # evosax draws donors in O(N) each
        return runs * members * (dim + 10 + members / 8)
    return runs * members * (dim + 10)


def draw(name, interface, rng):
    """A job with sizes that are log-uniform over their ranges, among those that fit."""
    takes = INTERFACES[interface][0]
    ranges = RANGES | ({} if "runs" in takes else {"runs": (1, 1)})
    if name in RESTARTS:  # their populations grow to 64 times this
        ranges["members"] = 10, 64
    if rng.random() < 1 / 3:
        size, end = rng.choice(list(ranges)), rng.integers(2)
        ranges[size] = (ranges[size][end],) * 2
    for tries in itertools.count():  # a corner may need more than its share of work
        sizes = {key: round(math.exp(rng.uniform(*np.log(ends)))) for key, ends in ranges.items()}
        sizes["members"] += sizes["members"] % 2
        generations = WORK / cost(name, **sizes)
        if generations * (1 + tries / 50) >= 20:
            break
    longest = GENERATIONS[1] // (4 if interface in ("eager", "host") else 1)
    return Workload(
        fn=rng.choice([rosenbrock, ackley, rastrigin]),
        generations=int(np.clip(generations, GENERATIONS[0], longest)),
        dtype=str(rng.choice(["float32", "float64"])),
        **sizes,
        **{extra: bool(rng.integers(2)) for extra in takes if extra != "runs"},
    )


def algorithm_for(name, members):
    if name == "DE":
        return ec.DE(members, F, CR)
    if name == "ES":  # as its peer: one step size, and no recombination
        return ec.ES(members, step_sizes="one", crossover="none", sigma_crossover="none")
    if name in ("Restart", "IPOP", "BIPOP"):
        return getattr(ec, name)(ec.CMAES(members))
    return getattr(ec, name)(pop_size=members)


def peers_for(name, interface, work):
    is_whole_job = interface in ("minimize", "host", "sweep") and not work.history
    field = peers.genoxide(work, name, interface == "host") if is_whole_job else {}
    if name in RESTARTS:
        return field | peers.pycma(work, **RESTARTS[name])
    field |= peers.evosax(work, NEAREST[name], INTERFACES[interface][1])
    if is_whole_job and name == "DE":
        field |= peers.scipy(work)
    elif is_whole_job and name in MINIONPYS:
        field |= peers.minionpy(work, MINIONPYS[name])
    elif is_whole_job and name == "CMAES":
        field |= peers.pycma(work)
    return field


def drawn_rows(seed):
    """In the form of `matrix_extras.rows`."""
    for interface, name in itertools.product(INTERFACES, [*NEAREST, *RESTARTS]):

        def contenders(work, name=name, interface=interface):
            mine = getattr(ours, interface)(work, algorithm_for(name, work.members))
            return {OURS: mine} | peers_for(name, interface, work)

        rng = np.random.default_rng([seed, *f"{name} {interface}".encode()])
        yield name, interface, draw(name, interface, rng), contenders


def measure(name, interface, work, contenders):
    timings = race(contenders(work), 9, brief=False, seconds_each=0.5)
    jax.clear_caches()
    alone = timings.pop(matrix_extras.ALONE, None)
    mine = timings[OURS]
    fastest = max((peer for peer in timings if peer != OURS), key=lambda peer: timings[peer].rate)
    evosax = next((t for peer, t in timings.items() if peer.startswith("evosax")), None)
    return {
        "algorithm": name,
        "interface": interface,
        "function": work.fn.__name__,
        **{key: getattr(work, key) for key in (*RANGES, "generations", "dtype")},
        "extras": " ".join(work.extras),
        "evals_per_s": mine.rate,
        "peer": fastest.partition(",")[0],
        "lead": lead(timings),
        "objective_share": mine.rate / alone.rate if alone else math.nan,
        "first_call_s": mine.first_call,
        "evosax_first_call_s": evosax.first_call if evosax else math.nan,
        "peak_mb": mine.megabytes,
        "median_f": mine.quality,
        "peer_median_f": timings[fastest].quality,
    }


def summarise(rows):
    for interface in dict.fromkeys(row["interface"] for row in rows):
        own = [row for row in rows if row["interface"] == interface]
        leads = [row["lead"] for row in own]
        later = sum(row["first_call_s"] > row["evosax_first_call_s"] for row in own)
        yield (
            f"{interface}: geometric mean {statistics.geometric_mean(leads):.1f}x, least "
            f"{min(leads):.1f}x; of {len(own)} rows {sum(x < 2 for x in leads)} are under 2x, "
            f"and {later} have a slower first call than evosax"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--algorithms", nargs="+", help="by default, all")
    parser.add_argument("--interfaces", nargs="+", choices=[*INTERFACES, "least_squares", "pareto"])
    args = parser.parse_args()
    print(machine(), file=sys.stderr)
    rows, table = [], csv.writer(sys.stdout, lineterminator="\n")
    for name, interface, *job in (*drawn_rows(args.seed), *matrix_extras.rows()):
        if name not in (args.algorithms or [name]) or interface not in (
            args.interfaces or [interface]
        ):
            continue
        rows.append(measure(name, interface, *job))
        if len(rows) == 1:
            table.writerow(rows[0])
        table.writerow(f"{x:.3g}" if isinstance(x, float) else x for x in rows[-1].values())
        sys.stdout.flush()
    print(*summarise(rows), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
