"""What is remembered of a jitted function must not hide a difference between two traces."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.tracing.identity import identify
from evojax_core.tracing.interpreter import bodies, equations
from evojax_core.tracing.traces import Trace

X = np.ones(2, np.float32)


def test_a_write_to_an_array_deep_within_a_jaxpr_changes_its_identity():
    outer = jax.make_jaxpr(jax.jit(lambda x: 2 * jax.jit(lambda y: y + np.arange(2.0))(x)))(X)
    before = identify(outer)
    assert identify(outer) == before
    (data,) = (constant for body in bodies(outer) for constant in body.consts)
    data = np.asarray(data)
    data.flags.writeable = True
    data[0] = 7
    assert identify(outer) != before


def test_it_matters_which_callback_stands_in_which_jitted_function():
    def calling(callback):
        return jax.jit(lambda x: jax.pure_callback(callback, x, x))

    sine, cosine = calling(np.sin), calling(np.cos)

    def trace(last):
        return Trace.of(lambda x: last(cosine(sine(x))), X)[0]

    assert trace(sine) == trace(sine) != trace(cosine)


def test_a_jaxpr_that_was_read_is_still_freed():
    trace, _ = Trace.of(lambda x: jax.jit(lambda y: jnp.sum(y) + 1)(x), X)
    assert trace.work == trace.largest_intermediate() + 1 == len(equations(trace.jaxpr)) - 1
    watched = weakref.ref(trace.jaxpr)
    del trace
    gc.collect()
    assert watched() is None
