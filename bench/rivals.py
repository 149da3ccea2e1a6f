"""L-SHADE, jSO and L-SRTDE on CEC 2017, beside the runs of other implementations.

    python -m bench.rivals --dims 10 30

tests/data/cec2017_errors.csv has the final error of each of those runs. For jSO (51 runs) and
L-SRTDE (25 runs) they are the results that the authors sent to the CEC 2017 and 2024 competitions.
The others are 25 runs of minionpy: its L-SHADE, which redraws a coordinate that leaves the box, and
its L-SRTDE on the functions where ours differs from the authors'.

Errors are compared to four digits, so that runs in the same local optimum tie. Holm's method
corrects the Mann-Whitney tests over the functions.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import evojax_core as ec
from evojax_core.analysis.significance import holm, rank_test

PUBLISHED = pd.read_csv(Path(__file__).parents[1] / "tests/data/cec2017_errors.csv")
MINIONPY, BREST, STANOVOV = "minionpy 2.1.1", "Brest et al. 2017", "Stanovov and Semenkin 2024"
PAIRS = [
    (ec.LSHADE(repair="redraw"), MINIONPY),
    (ec.JSO(), BREST),
    (ec.LSRTDE(), STANOVOV),
    (ec.LSRTDE(), MINIONPY),
]


def rounded(errors):
    return np.array([float(f"{error:.4g}") if error > 1e-8 else 0 for error in errors])


def agreement(algorithm, source, dim, functions=None, runs=25):
    """A row for each function, with both mean errors and the test between them."""
    name = type(algorithm).__name__
    theirs = PUBLISHED.query("algorithm == @name and source == @source and dim == @dim")
    theirs = theirs.set_index("function")["errors"]
    rows = []
    for number in functions or theirs.index:
        problem = ec.problems.get(f"cec2017_{number}", dim)
        (found,) = ec.study({name: algorithm}, problem, runs=runs, tolerance=1e-8, history=False)
        ours = rounded(found["fun"].values - problem.optimum)
        other = rounded(map(float, theirs[number].split()))
        p, a12 = rank_test(ours, other)
        rows.append({"function": number, "ours": ours.mean(), "theirs": other.mean()})
        rows[-1] |= {"a12": a12, "p": p}
    return pd.DataFrame(rows).assign(p_holm=lambda table: holm(table["p"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[10, 30])
    for dim in parser.parse_args().dims:
        for algorithm, source in PAIRS:
            table = agreement(algorithm, source, dim)
            differing = table.query("p_holm <= 0.05")["function"].tolist()
            print(f"\n{type(algorithm).__name__} and {source}, {dim}-D: differ on {differing}")
            print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
