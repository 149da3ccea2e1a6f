"""Evolutionary optimisation on JAX: pure `init`/`ask`/`tell` algorithms, and drivers for them."""

import importlib
from typing import TYPE_CHECKING, Any

from evojax_core import operators, problems
from evojax_core.algorithms.adaptive_de import JADE, JSO, LSHADE, SHADE
from evojax_core.algorithms.annealing import Annealing
from evojax_core.algorithms.cmaes import CMAES, SepCMAES
from evojax_core.algorithms.crfmnes import CRFMNES
from evojax_core.algorithms.de import DE
from evojax_core.algorithms.default import default_algorithm
from evojax_core.algorithms.es import ES
from evojax_core.algorithms.frugal.bayesian import Bayesian
from evojax_core.algorithms.frugal.coordinates import CoordinateSearch
from evojax_core.algorithms.frugal.opening import Opening
from evojax_core.algorithms.frugal.quasi_newton import QuasiNewton
from evojax_core.algorithms.frugal.surrogate import Surrogate
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.gradient import es_value_and_grad
from evojax_core.algorithms.gradient_es import ARS, PGPE, OpenES
from evojax_core.algorithms.hopping.basin_hopping import BasinHopping
from evojax_core.algorithms.local.lbfgs import LBFGS
from evojax_core.algorithms.local.marquardt import LevenbergMarquardt
from evojax_core.algorithms.local.sqp import SQP
from evojax_core.algorithms.lsrtde import LSRTDE
from evojax_core.algorithms.memetic import Memetic
from evojax_core.algorithms.pareto.nsga import NSGA2, NSGA3
from evojax_core.algorithms.pareto.smsemoa import SMSEMOA
from evojax_core.algorithms.portfolio import Portfolio
from evojax_core.algorithms.restarts import BIPOP, IPOP, Restart
from evojax_core.algorithms.snes import SNES
from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.box import Box
from evojax_core.core.carry import Carry
from evojax_core.core.choice import Choice
from evojax_core.core.constraints import equality
from evojax_core.core.context import Context
from evojax_core.core.indicators import hypervolume, igd_plus
from evojax_core.core.problem import Problem, host
from evojax_core.core.random import Rng, run_key
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings, choice, count, number, part, stack
from evojax_core.core.spaces import Bits, Permutation
from evojax_core.core.squares import Squares
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.core.tree import Record, select
from evojax_core.core.unbounded import Unbounded
from evojax_core.fitting.least_squares import Fit, least_squares
from evojax_core.running.history import History
from evojax_core.running.job import Outcome
from evojax_core.running.minimize import Optimum, Result, minimize
from evojax_core.running.pareto import Front, pareto
from evojax_core.running.run import run
from evojax_core.storage.evaluations import load_evaluations
from evojax_core.storage.files import StorageError
from evojax_core.storage.states import load, save
from evojax_core.sweeps.design import random_design, sobol_design
from evojax_core.sweeps.stored import load_results
from evojax_core.sweeps.sweep import sweep
from evojax_core.version import __version__

if TYPE_CHECKING:
    from evojax_core.analysis import plot
    from evojax_core.analysis.comparison import Comparison, compare
    from evojax_core.analysis.diagnosis import diagnose
    from evojax_core.analysis.friedman import Friedman, friedman
    from evojax_core.analysis.measures import best_settings, characterize, summarize, trials
    from evojax_core.analysis.study import study
    from evojax_core.analysis.tables import summary, write_table
    from evojax_core.analysis.winner import Winner, best

# These load pandas, xarray, scipy or matplotlib, so they are imported on first use.
_ANALYSIS = {
    "comparison": ("Comparison", "compare"),
    "diagnosis": ("diagnose",),
    "friedman": ("Friedman", "friedman"),
    "measures": ("best_settings", "characterize", "summarize", "trials"),
    "plot": ("plot",),
    "study": ("study",),
    "tables": ("summary", "write_table"),
    "winner": ("Winner", "best"),
}


def __getattr__(name: str) -> Any:
    for source, names in _ANALYSIS.items():
        if name in names:
            module = importlib.import_module(f"evojax_core.analysis.{source}")
            return getattr(module, name, module)
    raise AttributeError(f"module 'evojax_core' has no attribute {name!r}")


__all__ = [
    "ARS",
    "BIPOP",
    "CMAES",
    "CRFMNES",
    "DE",
    "ES",
    "GA",
    "IPOP",
    "JADE",
    "JSO",
    "LBFGS",
    "LSHADE",
    "LSRTDE",
    "NSGA2",
    "NSGA3",
    "PGPE",
    "SHADE",
    "SMSEMOA",
    "SNES",
    "SQP",
    "Algorithm",
    "Annealing",
    "BasinHopping",
    "Bayesian",
    "Bits",
    "Box",
    "Carry",
    "Choice",
    "Comparison",
    "Context",
    "CoordinateSearch",
    "Fit",
    "Friedman",
    "Front",
    "History",
    "LevenbergMarquardt",
    "Memetic",
    "OpenES",
    "Opening",
    "Optimum",
    "Outcome",
    "Permutation",
    "Portfolio",
    "Problem",
    "QuasiNewton",
    "Record",
    "Restart",
    "Result",
    "Rng",
    "Scores",
    "SepCMAES",
    "Settings",
    "Squares",
    "State",
    "Stop",
    "StorageError",
    "Surrogate",
    "Survivors",
    "Unbounded",
    "Winner",
    "__version__",
    "best",
    "best_settings",
    "characterize",
    "choice",
    "compare",
    "count",
    "default_algorithm",
    "diagnose",
    "equality",
    "es_value_and_grad",
    "friedman",
    "host",
    "hypervolume",
    "igd_plus",
    "least_squares",
    "load",
    "load_evaluations",
    "load_results",
    "minimize",
    "number",
    "operators",
    "pareto",
    "part",
    "plot",
    "problems",
    "random_design",
    "run",
    "run_key",
    "save",
    "select",
    "sobol_design",
    "stack",
    "study",
    "summarize",
    "summary",
    "sweep",
    "trials",
    "write_table",
]
