"""The evolution strategies' gradient estimate, as a function of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import checks, varying
from evojax_core.core.dtypes import search_dtype
from evojax_core.core.evaluation import split_aux
from evojax_core.core.promotion import numpys_rules, users_rules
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
    has_aux: bool = False,
    chunk_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> Callable[..., tuple[Array, Any]]:
    """Like `jax.value_and_grad(fn)`, for an `fn` with no useful derivative.

    Args:
        fn: It is called as `fn(params, *args)`, and returns one number.
        pop_size: How many perturbed copies of `params` to evaluate; an even number.
        sigma: The size of the normal noise by which `fn` is smoothed.
        ranks: Whether to differentiate centred ranks, which keeps a direction but not a scale.
        noisy: Whether `fn` is called as `fn(params, key, *args)`. The population shares one key.
        has_aux: Whether `fn` returns the pair `(value, aux)`.
        chunk_size: How many candidates exist at a time.
        mesh: Devices over which to shard them.

    Returns:
        A function that is called as `(params, *args, key=key)`. It gives what `fn` returns at
        `params`, and an unbiased estimate of the gradient of the smoothed `fn`.
    """
    check_even(checks.integer("pop_size", pop_size, 2))
    sigma = checks.real("sigma", sigma, 0, open_low=True)
    if chunk_size is not None:
        checks.integer("chunk_size", chunk_size, 2)
    pairs, devices = pop_size // 2, 1 if mesh is None else mesh.size

    def call(params: Any, *args: Any) -> tuple[Any, Any]:
        with users_rules():
            result = fn(params, *args)
        value = split_aux(result)[0] if checks.boolean("has_aux", has_aux) else result
        if isinstance(value, tuple) or jnp.shape(value) != ():
            got = "a tuple, which needs has_aux=True" if type(value) is tuple else jnp.shape(value)
            raise ValueError(f"fn must return shape (), one number; got {got}.")
        return value, result

    @numpys_rules()
    def value_and_grad(params: Any, *args: Any, key: Array) -> tuple[Array, Any]:
        space = Unbounded(params)
        dtype = search_dtype(None, space)
        centre, rng = space.origin(dtype), Rng(key_words(key), dtype)
        words, args = rng.fold(0).words, (rng.key(), *args) if noisy else args
        result = call(params, *args)[1]

        most = max((chunk_size or _CHUNK_NUMBERS * devices // space.size) // 2, 1)
        chunks = -(-pairs // most)
        width = -(-pairs // (chunks * devices)) * devices
        pair_numbers = jnp.arange(chunks * width).reshape(chunks, width)

        def noise(numbers: Array) -> Array:
            # A pair's draws depend on its number alone, not on the chunks or the devices.
            draw = jax.vmap(lambda number: Rng(words, dtype).fold(number).normal(space.size))
            return draw(spread_over(mesh, numbers))

        def evaluate_pair(step: Array) -> Array:
            pair = mirrored(centre, step[None])
            return jax.vmap(lambda row: call(space.decode(row), *args)[0])(pair)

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

        with varying.along(varying.axes_of(slopes, words)):
            gradient = varying.scan(accumulate, jnp.zeros_like(centre), (slopes, pair_numbers))[0]
        searched = space.unpack(gradient)[: len(space.searched)]
        return result, space.assemble(searched + [jnp.zeros_like(leaf) for leaf in space.carried])

    return value_and_grad
