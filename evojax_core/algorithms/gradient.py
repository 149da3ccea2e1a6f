"""The evolution strategies' gradient estimate, as a function of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import checks
from evojax_core.core.dtypes import search_dtype
from evojax_core.core.random import Rng, key_words
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import spread_over
from evojax_core.core.unbounded import Unbounded
from evojax_core.operators.antithetic import check_even, mirrored, pair_differences, weighted_sum

_CHUNK_NUMBERS = 2**24  # in the candidates of one chunk, by default


def es_value_and_grad(
    fn: Callable[..., Array],
    *,
    pop_size: int = 128,
    sigma: Any = 0.1,
    ranks: bool = False,
    noisy: bool = False,
    chunk_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> Callable[..., tuple[Array, Any]]:
    """Like `jax.value_and_grad(fn)`, for an `fn` with no useful derivative.

    The result is called as `(params, *args, key=key)`. It gives `fn(params, *args)` and an
    unbiased estimate of the gradient of `fn` smoothed by normal noise of size `sigma`. With `ranks`
    it differentiates centred ranks instead, which keeps a direction but not a scale. A `noisy`
    function is called as `fn(params, key, *args)`, with one key for the whole population.

    Only `chunk_size` candidates exist at a time, sharded over `mesh` if there is one.
    """
    check_even(checks.integer("pop_size", pop_size, 2))
    sigma = checks.real("sigma", sigma, 0, open_low=True)
    if chunk_size is not None:
        checks.integer("chunk_size", chunk_size, 2)
    pairs, devices = pop_size // 2, 1 if mesh is None else mesh.size

    def value_and_grad(params: Any, *args: Any, key: Array) -> tuple[Array, Any]:
        space = Unbounded(params)
        dtype = search_dtype(None, space)
        centre, rng = space.origin(dtype), Rng(key_words(key), dtype)
        words, args = rng.fold(0).words, (rng.key(), *args) if noisy else args
        value = fn(params, *args)
        if jnp.shape(value) != ():
            raise ValueError(f"fn must return shape (), one number; got {jnp.shape(value)}.")

        most = max((chunk_size or _CHUNK_NUMBERS * devices // space.size) // 2, 1)
        chunks = -(-pairs // most)
        width = -(-pairs // (chunks * devices)) * devices
        pair_numbers = jnp.arange(chunks * width).reshape(chunks, width)

        def noise(numbers: Array) -> Array:
            # A pair's draws depend on its number alone, not on the chunks or the devices.
            draw = jax.vmap(lambda number: Rng(words, dtype).fold(number).normal(space.size))
            return draw(spread_over(mesh, numbers))

        def evaluate_pair(step: Array) -> Array:
            return jax.vmap(lambda row: fn(space.decode(row), *args))(mirrored(centre, step[None]))

        values = lax.map(
            lambda numbers: jax.vmap(evaluate_pair)(sigma * noise(numbers)), pair_numbers
        )
        values = values.reshape(-1, 2)[:pairs].T.ravel().astype(dtype)
        slopes = pair_differences(Scores.of(values).centred_ranks() if ranks else values)
        # A pair with a failed evaluation says nothing.
        usable = jnp.isfinite(slopes)
        slopes = jnp.where(usable, slopes, 0) / (2 * sigma * jnp.maximum(jnp.sum(usable), 1))
        slopes = jnp.pad(slopes.astype(dtype), (0, chunks * width - pairs)).reshape(chunks, width)

        def accumulate(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
            return total + weighted_sum(chunk[0], noise(chunk[1])), None

        gradient = lax.scan(accumulate, jnp.zeros_like(centre), (slopes, pair_numbers))[0]
        searched = space.unpack(gradient)[: len(space.searched)]
        return value, space.assemble(searched + [jnp.zeros_like(leaf) for leaf in space.carried])

    return value_and_grad
