"""Evolutionary optimisation on JAX: pure `init`/`ask`/`tell` algorithms, and drivers for them."""

import importlib
from typing import TYPE_CHECKING, Any

from evojax_core import operators, problems
from evojax_core.algorithms.adaptive_de import JADE, LSHADE, SHADE
from evojax_core.algorithms.cmaes import CMAES, SepCMAES
from evojax_core.algorithms.de import DE
from evojax_core.algorithms.default import Portfolio, default_algorithm
from evojax_core.algorithms.es import ES
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.gradient import es_value_and_grad
from evojax_core.algorithms.gradient_es import PGPE, OpenES
from evojax_core.algorithms.restarts import BIPOP, IPOP, Restart
from evojax_core.algorithms.snes import SNES
from evojax_core.core.algorithm import Algorithm, Context
from evojax_core.core.problem import Problem, equality, host
from evojax_core.core.random import Rng, run_key
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings, choice, count, number, part, stack
from evojax_core.core.spaces import Bits, Box, Permutation
from evojax_core.core.state import State
from evojax_core.core.tree import Record, select
from evojax_core.core.unbounded import Unbounded
from evojax_core.running.design import random_design, sobol_design
from evojax_core.running.history import History
from evojax_core.running.loop import Outcome
from evojax_core.running.minimize import Result, minimize
from evojax_core.running.run import run
from evojax_core.running.stopping import Stop
from evojax_core.running.sweep import sweep
from evojax_core.version import __version__
