"""An algorithm is known by its traced step, which shows its operators, optimiser and globals."""

import jax
import numpy as np

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.derivatives import Derivatives
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.settings import has_users_code
from evojax_core.running.job import Job
from evojax_core.tracing.identity import Identity, identify
from evojax_core.tracing.pitfalls import is_repeatable
from evojax_core.tracing.precision import precision
from evojax_core.tracing.remedies import Unfaithful


def step_identity(job: Job, algorithm: Algorithm) -> Identity:
    """What a generation computes, apart from the objective and the algorithm's numbers."""

    def generation(job: Job, algorithm: Algorithm, key: jax.Array) -> None:
        run = job.ask(algorithm, job.begin(algorithm, key))
        told, dim = Evaluation(**vars(run.state.told)), job.space.size
        if told.values is not None:
            told = Evaluation(told.values, told.violation)
        if job.offer is not None:
            rows = algorithm.differentiated_rows(job.offer, dim)
            told = told.replace(derivatives=Derivatives.blank(job.offer, rows, dim, job.dtype))
        run = job.tell(algorithm, run, told)
        job.report(algorithm, job.note(algorithm, run))

    # Any revision makes the job trace the algorithm afresh.
    bare = job.replace(objective=None, aux=None, carrying=None, noisy=job.varies, swept=())
    bare = bare.replace(revision=identify() if has_users_code(algorithm) else None)
    numbers = jax.tree.map(lambda _: jax.ShapeDtypeStruct((), job.dtype), algorithm)
    with precision(job.dtype):
        return identify(jax.make_jaxpr(generation)(bare, numbers, np.zeros(2, np.uint32)))


def revised(job: Job, algorithm: Algorithm) -> Job:
    """`job` for this algorithm, so that an edit to the user's part of it gets a new program."""
    if not has_users_code(algorithm):
        return job
    revision = step_identity(job, algorithm)
    if not is_repeatable(revision.digest, lambda: step_identity(job, algorithm).digest):
        raise Unfaithful(
            f"{type(algorithm).__name__} or one of its operators computes something else in each "
            "call, as when it draws from NumPy. JAX would keep the first draw for good. Draw from "
            "the rng that it is given."
        )
    return job.replace(revision=revision)
