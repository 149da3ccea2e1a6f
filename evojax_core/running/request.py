"""What a driver was asked to do, checked before any work."""

import dataclasses
import functools
import json
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.default import default_algorithm
from evojax_core.algorithms.differences import _Differenced
from evojax_core.algorithms.noise import for_noise
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.auxiliary import AuxForm
from evojax_core.core.derivatives import Offer
from evojax_core.core.platform import is_wide
from evojax_core.core.problem import Problem, unmarked
from evojax_core.core.settings import describe
from evojax_core.engines import devices
from evojax_core.engines.compiled import CompiledEngine
from evojax_core.engines.engine import Engine
from evojax_core.engines.grids import GridEngine, suits_lanes
from evojax_core.engines.host_function import HostFunction
from evojax_core.engines.hosted import HostEngine
from evojax_core.engines.wide import WideEngine
from evojax_core.running.history import History, Recorder, as_history
from evojax_core.running.job import Job
from evojax_core.running.resuming import fitted
from evojax_core.running.revision import revised
from evojax_core.running.stopping import Budget, Limits
from evojax_core.running.structures import outlines
from evojax_core.tracing import literals, tapes
from evojax_core.tracing.carrying import Carrying
from evojax_core.tracing.differentiation import differentiated
from evojax_core.tracing.identity import digest
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.precision import precision, trace_precisely
from evojax_core.tracing.readings import Reading, readings

_SCIPYS_KEYWORDS = {
    "maxiter": "max_generations",
    "integrality": "Box(lower, upper, integer=...)",
    "popsize": "algorithm=DE(pop_size=popsize * D)",
    "workers": "host(fn, executor)",
    "rng": "seed",
    "jac": "found by JAX, or else host(fn, gradient=...)",
}


@dataclasses.dataclass(frozen=True)
class Request:
    problem: Problem
    budget: Budget
    x0: Any
    history: History | None
    objective: Objective | None
    dtype: np.dtype
    precision_note: str = ""
    gradient: bool = True  # whether exact derivatives may be used
    resumed: dict[str, Any] | None = None  # the leaves of a state to go on from

    @staticmethod
    def of(
        problem: Any,
        budgets: dict[str, Any],
        x0: Any,
        dtype: Any,
        history: Any,
        gradient: Any = True,
    ) -> Request:
        budget, history = checked_budget(problem, budgets), as_history(history)
        gradient = checked_gradient(gradient)
        return Request(problem, budget, x0, history, *trace_precisely(problem, dtype), gradient)

    @functools.cached_property
    def host_function(self) -> HostFunction:
        return HostFunction(self.problem, self.dtype)

    @functools.cached_property
    def _differentiated(self) -> tuple[Objective | None, Offer]:
        if self.objective is None:
            return None, self.host_function.offer(self.gradient)
        with precision(self.dtype):
            objective = literals.as_inputs(self.objective, is_differentiated=self.gradient)
            return differentiated(objective, self.problem.space, self.gradient)

    def _offer_for(self, algorithm: Algorithm) -> Offer | None:
        """What the problem offers, if the algorithm takes it. Finding that out takes tracing."""
        problem, best_case = self.problem, Offer()
        if problem.varies or not algorithm.differentiated_rows(best_case, problem.dim):
            return None
        if not algorithm.needs_derivatives and not (self.gradient and problem.space.real().any()):
            return None
        offer = self._differentiated[1]
        return offer if algorithm.differentiated_rows(offer, problem.dim) else None

    def job(self, algorithm: Algorithm) -> Job:
        """For an adapted algorithm."""
        job = self._plain_job
        if (offer := self._offer_for(algorithm)) is not None:
            job = job.replace(objective=self._differentiated[0], offer=offer)
        with precision(self.dtype):
            if self.problem.carry is not None and self.objective is not None:
                update = self.problem.carry.update
                job = job.replace(carrying=Carrying.of(update, self.objective, algorithm.rows))
            if self.resumed is not None:
                like = jax.eval_shape(Job.begin, job, algorithm, np.zeros(2, np.uint32)).state
                job = job.replace(resumed=fitted(self.resumed, like))
        return job

    def with_args(self, changes: dict[str, Any]) -> Request:
        """The same request with other values at these paths in the problem's `args`."""
        problem = self.problem.replace(**changes)
        objective = trace_precisely(problem, self.dtype).objective
        return dataclasses.replace(self, problem=problem, objective=objective)

    @functools.cached_property
    def _plain_job(self) -> Job:
        problem, objective = self.problem, self.objective
        aux = AuxForm.of_host(self.dtype) if objective is None else objective.aux
        with precision(self.dtype):
            return Job(
                objective=objective and literals.as_inputs(objective),
                space=problem.space.rounded(self.dtype),
                x0=None if self.x0 is None else problem.space.encode(self.x0),
                limits=Limits.of(self.budget, problem, self.dtype),
                recorder=None
                if self.history is None
                else Recorder.of(*self.history.schedule(self.budget)),
                dtype=self.dtype,
                signs=problem.signs,
                constrained=bool(problem.constraints),
                noisy=problem.noisy,
                aux=aux if problem.has_aux else None,
            )

    def chosen(self, algorithm: Any) -> Algorithm:
        """The user's algorithm or the default, with the settings that follow from the space."""
        if algorithm is None:
            algorithm = default_algorithm(self.problem, self.budget.max_evals)
        if not isinstance(algorithm, Algorithm):
            example = "NSGA2()" if self.problem.is_multi_objective else "DE()"
            raise TypeError(f"algorithm must be an instance such as {example}, got {algorithm!r}.")
        algorithm.check_objectives(len(self.problem.signs))
        return algorithm.suited_to(self.problem.space)

    def adapted(self, algorithm: Algorithm) -> Algorithm:
        """The algorithm as the loop runs it."""
        algorithm = algorithm.suited_to(self.problem.space)
        if self.problem.varies:
            return for_noise(algorithm, self.problem.space)
        offer = self._offer_for(algorithm)
        return algorithm if offer is None or offer.is_exact else _Differenced(algorithm)

    def engine(
        self, job: Job, algorithm: Algorithm, runs: int, streams: int, is_watched: bool = False
    ) -> Engine:
        """An engine for an adapted algorithm, or any with its structure: see `WideEngine`."""
        job = revised(job, algorithm)
        if self.problem.on_host:
            return HostEngine(job, algorithm, self.host_function)
        if is_wide(devices.local_devices()[0]):
            return WideEngine(job, algorithm, runs, streams, is_watched)
        job = _on_tape(job) if algorithm.prefers_tapes else job
        engine = CompiledEngine(job, algorithm)
        is_grid = suits_lanes(job, engine.program, cells=runs // streams)
        return GridEngine(job, algorithm) if is_grid else engine

    def notes(self, missed_target: bool) -> list[str]:
        """What the user should know about the precision of the results."""
        notes = [self.precision_note] if self.precision_note else []
        target = self.budget.target
        if self.dtype == np.float32 and target is not None:
            with np.errstate(over="ignore"):
                rounded_away = float(str(np.float32(target))) != target
            if missed_target or rounded_away or 0 < abs(target) < 1e-6:
                notes.append(
                    f"The target {target!r} may be finer than float32 resolves, which is about "
                    "7 digits of the objective's largest term: check it in float64."
                )
        return notes

    def digests(self) -> dict[str, str]:
        """What a trace shows of the objective with its constraints, and of their data."""
        if (objective := self.objective) is None:
            data = "its own" if self.problem.squares is None else digest(self.problem.squares)
            return {
                "objective": "a host function" + " with aux" * self.problem.has_aux,
                "data": data,
            }
        data = digest(objective.closed_over, objective.args)
        code = objective.trace.identity.digest
        if objective.aux is not None:
            code = digest(code, objective.aux.names, str(objective.carry))
        if self.problem.carry is not None:
            with precision(self.dtype):
                update = Carrying.of(self.problem.carry.update, objective, rows=2)
            code, data = digest(code, update.trace.identity.digest), digest(data, update.constants)
        return {"objective": code, "data": data}

    def readings(self) -> list[Reading]:
        """What can be read of the Python that no trace shows."""
        if self.objective is not None:
            return readings("callbacks", self.objective.trace.identity.opaque)
        problem = self.problem
        options = [tuple(choice.options) for choice in problem.space.choices().values()]
        return [
            *readings("objective", unmarked(problem.fn)),
            *readings("gradient", self.host_function.marked.gradient or None),
            *readings("constraints", tuple(problem.bound_constraints())),
            *readings("args", problem.args, is_data=True),
            *(readings("options", options, is_data=True) if options else ()),
        ]

    def described(self) -> dict[str, Any]:
        """Everything but the algorithm, as plain data."""
        problem = self.problem
        return {
            "problem": {
                "name": problem.name,
                "function": describe(unmarked(problem.fn)),
                "space": problem.space.described(),
                "constraints": describe(problem.constraints),
                "optimum": problem.optimum,
                "solutions": describe(problem.solutions),
                "tags": list(problem.tags),
                "recipe": json.loads(problem.recipe),
                "maximize": problem.maximize,
                "noisy": problem.noisy,
                "squares": describe(problem.squares),
                "outlines": outlines(problem),
                **described_objectives(problem),
            },
            "budget": vars(self.budget),
            "x0": describe(self.x0),
            "history": self.history and describe(vars(self.history)),
            "dtype": self.dtype.name,
            "gradient": self.gradient,
        }


def _on_tape(job: Job) -> Job:
    """With nothing left in its structure that tells one small objective from another."""
    assert job.objective is not None
    with precision(job.dtype):
        objective = None if job.varies else tapes.taped(job.objective)
    if objective is None:
        return job
    offer = job.offer and dataclasses.replace(job.offer, work=tapes.USUAL_WORK, numbers=0)
    return job.replace(objective=objective, offer=offer)


def described_objectives(problem: Problem) -> dict[str, Any]:
    names = ("objectives", "reference", "front") if problem.is_multi_objective else ()
    return {name: describe(getattr(problem, name)) for name in names}


def checked_gradient(gradient: Any) -> bool:
    if callable(gradient):
        raise TypeError(
            "gradient is true or false here, as JAX finds the derivatives itself. For plain "
            "Python, pass it with the function: host(fn, gradient=...)."
        )
    return checks.boolean("gradient", gradient)


def checked_budget(problem: Any, budgets: dict[str, Any]) -> Budget:
    """The budget with its defaults, once the problem is found to be one that can be called."""
    if not isinstance(problem, Problem):
        raise TypeError(f"Expected a Problem(fn, space) or problems.get(name), got {problem!r}.")
    problem.check_signature()
    problem.bound_constraints()
    for name in budgets.keys() & _SCIPYS_KEYWORDS:
        raise TypeError(f"scipy's {name} is {_SCIPYS_KEYWORDS[name]} here. See docs/migrating.md.")
    for name in ("target", "stall", "until_converged") if problem.is_multi_objective else ():
        if (rule := budgets.get(name)) is not None and rule is not False:
            raise ValueError(
                f"{name} goes by one best value, which a front does not have. Give max_evals or "
                "max_generations, or stop pareto from a callback."
            )
    fixed = {"until_converged": False} if problem.is_multi_objective else {}
    budget = Budget(**budgets | fixed).completed(problem.dim)
    if problem.varies and isinstance(budget.max_evals, int) and budget.max_evals < 2:
        raise ValueError("max_evals must be at least 2 for a problem with noise or a carry.")
    return budget
