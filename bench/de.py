"""Batched differential evolution beside evosax, plain JAX, pygmo and scipy.

python -m bench.de
"""

import argparse
import dataclasses
import statistics

import xarray  # noqa: F401  (imports are not part of anyone's first call)

import evojax_core as ec
from bench import ours, peers
from bench.objectives import ackley, rastrigin, rosenbrock
from bench.timing import OURS, lead, machine, race, show
from bench.workload import CR, ON_CPU, F, Workload

WORKLOADS = {
    "grid-cheap": Workload(rosenbrock, 400 if ON_CPU else 10_000, 50, 10, 200),
    "grid-trig": Workload(ackley, 400 if ON_CPU else 10_000, 50, 10, 200),
    "grid-wide": Workload(rosenbrock, 100 if ON_CPU else 2_500, 100, 30, 200),
    "characterize": Workload(rastrigin, 25, 50, 30, 3000),
    "single-large": Workload(rastrigin, 1, 1000 if ON_CPU else 16_384, 200, 100),
}
PEERS = {
    "evosax": lambda work: peers.evosax(work, "DifferentialEvolution"),
    "plain": peers.plain_jax,
    "evox": peers.evox,
    "pygmo": peers.pygmo,
    "scipy": peers.scipy,
}
USUAL_PEERS = ["evosax", "plain", *(["pygmo", "scipy"] if ON_CPU else ["evox"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=USUAL_PEERS)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    print(machine())
    for dtype in args.dtypes:
        races = []
        for name in args.workloads:
            work = dataclasses.replace(WORKLOADS[name], dtype=dtype)
            field = {OURS: ours.sweep(work, ec.DE(work.members, F, CR))}
            for peer in args.peers:
                field |= PEERS[peer](work)
            races.append(race(field, args.repeats))
            show(f"{name}: {work}", races[-1])
        print()
        for peer in args.peers:
            leads = [lead(timings, peer) for timings in races]
            each = ", ".join(f"{x:.1f}" for x in leads)
            print(f"{dtype} over {peer}: {statistics.geometric_mean(leads):.1f}x ({each})")


if __name__ == "__main__":
    main()
