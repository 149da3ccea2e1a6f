"""Which local method suits a problem."""

from evojax_core.algorithms.local.descent import _LocalSearch
from evojax_core.algorithms.local.lbfgs import LBFGS
from evojax_core.algorithms.local.marquardt import LevenbergMarquardt
from evojax_core.algorithms.local.sqp import SQP
from evojax_core.core.context import Context


def local_method(ctx: Context) -> _LocalSearch:
    assert ctx.offer is not None
    if ctx.offer.margins:
        return SQP()
    return LevenbergMarquardt() if ctx.offer.residuals else LBFGS()
