"""Which local method suits a problem."""

from evojax_core.algorithms.local.descent import _LocalSearch
from evojax_core.algorithms.local.lbfgs import LBFGS
from evojax_core.algorithms.local.marquardt import LevenbergMarquardt
from evojax_core.algorithms.local.sqp import SQP
from evojax_core.core.context import Context

DENSE_DIM = 500  # beyond this, the matrices of SQP and Levenberg-Marquardt take too long to factor


def local_method(ctx: Context) -> _LocalSearch:
    assert ctx.offer is not None
    if ctx.offer.margins:
        return SQP()
    return LevenbergMarquardt() if ctx.offer.residuals and ctx.domain.dim <= DENSE_DIM else LBFGS()
