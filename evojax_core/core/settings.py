"""Immutable settings that check themselves: the base of algorithms, operators and spaces."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core import checks
from evojax_core.core.factory import Factory
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.tree import static

_TRUSTED = ("evojax_core", "optax")  # their module-level code reads nothing that changes


@dataclass_transform(frozen_default=True)
class Settings:
    """A frozen dataclass pytree. Numbers are traced leaves; sizes and variants are static.

    Declare fields with `number`, `count`, `choice`, `flag` and `part`, and override `check`
    for rules that span several of them.
    """

    # Names that people give as settings, each with what to write instead.
    hints: ClassVar[tuple[tuple[str, str], ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        _register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        known = fields(cls)
        for name in kwargs:
            if name not in known and (hint := dict(cls.hints).get(name)):
                raise ValueError(f"{cls.__name__} has no setting {name!r}. Give {hint}.")
            checks.one_of(f"{cls.__name__} setting", name, known)
        return object.__new__(cls)

    def __post_init__(self) -> None:
        for name, field in fields(self).items():
            value = getattr(self, name)
            if "check" in field.metadata and not (value is None and field.default is None):
                self._set(**{name: field.metadata["check"](name, value)})
        self.check()

    def check(self) -> None:
        """Raise if the settings do not fit together."""

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def replace(self, **changes: Any) -> Self:
        """A checked copy. A dotted name, as in `**{"mutation.sigma": 0.1}`, reaches into a part."""
        direct = {name: value for name, value in changes.items() if "." not in name}
        changed = dataclasses.replace(self, **direct)  # type: ignore[type-var]
        for path in [name for name in changes if name not in direct]:
            name, rest = path.split(".", 1)
            if name == "args" and name not in fields(self):
                raise ValueError(f"{path!r} is the problem's: give it to problem.replace.")
            inner = getattr(changed, checks.one_of("setting", name, fields(self)))
            if not isinstance(inner, Settings | Factory):
                raise ValueError(f"{path!r} names nothing: {name} is {inner!r}. Choose it first.")
            changed = changed.replace(**{name: inner.replace(**{rest: changes[path]})})
        return changed

    def astype(self, dtype: Any) -> Self:
        """A copy whose numbers are arrays of `dtype`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self)

    def __eq__(self, other: object) -> bool:
        leaves = jax.tree.leaves(self), jax.tree.leaves(other)
        return _same_structure(self, other) and all(map(np.array_equal, *leaves))

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))


def _same_structure(a: Any, b: Any) -> bool:
    structure: Any = jax.tree.structure(a)
    return structure == jax.tree.structure(b)


def fields(settings: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(settings) if field.init}


def _register(cls: type) -> None:
    declared = dataclasses.fields(cls)
    fixed = [field.name for field in declared if field.metadata.get("static")]
    traced = [field.name for field in declared if field.name not in fixed]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = node.__dict__
        return [values[name] for name in traced], tuple([values[name] for name in fixed])

    def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, aux = flatten(node)
        return list(zip(keys, children)), aux

    def unflatten(aux: tuple[Any, ...], children: Iterable[Any]) -> Any:
        # JAX rebuilds trees from placeholders and stacked leaves, which must not be checked.
        node: Any = object.__new__(cls)
        node.__dict__.update(zip(fixed + traced, (*aux, *children)))
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def checked(default: Any, check: Callable[[str, Any], Any], allowed: str, **metadata: Any) -> Any:
    """A traced field whose value goes through `check(name, value)`."""
    return dataclasses.field(
        default=default, metadata={"check": check, "allowed": allowed, **metadata}
    )


def number(
    default: float | None, low: float = 0.0, high: float = math.inf, *, open_low: bool = False
) -> Any:
    """A real setting. It is traced, so changing or sweeping it compiles nothing."""
    check = partial(checks.real, low=low, high=high, open_low=open_low)
    return checked(default, check, checks.interval(low, high, open_low))


def positive(default: float | None, high: float = math.inf) -> Any:
    return number(default, 0.0, high, open_low=True)


def scheduled(default: float | None, *, open_low: bool = False) -> Any:
    """A number from 0 upwards, or a schedule: a function that gives one for each step."""

    def check(name: str, value: Any) -> Any:
        if not callable(value):
            return checks.real(name, value, 0, open_low=open_low)
        if mismatch := checks.signature_mismatch(value, 1):
            raise TypeError(f"A schedule for {name} is called with the step, but {mismatch}.")
        if isinstance(value, Function):
            return value
        if open_low:
            _check_schedule(name, value)
        return Function(value)

    return checked(default, check, f"{checks.interval(0, math.inf, open_low)}, or a schedule")


def _check_schedule(name: str, schedule: Callable[[Any], Any]) -> None:
    with numpys_rules():
        try:
            jax.eval_shape(schedule, 0)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"JAX traces a schedule for {name}, so write it with jnp.where and jax.numpy, or "
                "take one from optax."
            ) from error
        checks.real(f"{name} at step 0", schedule(np.int32(0)), 0, open_low=True)


def keyword(field: Any) -> Any:
    """The same field, to be given by name only."""
    field.kw_only = True
    return field


def count(default: Any, low: int = 1) -> Any:
    """A size."""
    check = partial(checks.integer, low=low, high=2**31 - 1)
    return static(default, check=check, allowed=f"a whole number, at least {low}")


def choice(default: str, options: Iterable[str]) -> Any:
    """One of some named variants."""
    options = tuple(options)
    check = partial(checks.one_of, options=options)
    return static(default, check=check, allowed=", ".join(options))


def flag(default: bool) -> Any:
    return static(default, check=checks.boolean, allowed="true, false")


def derived(default: Any) -> Any:
    """A size or a variant that the library fills in, and that is not for users to set."""
    return static(default, is_derived=True)


class Function(Settings):
    """A plain function in the place of an operator."""

    fn: Callable[..., Any] = static()

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)

    def __repr__(self) -> str:
        return getattr(self.fn, "__name__", repr(self.fn))


def part(default: str | None, kinds: Mapping[str, Any]) -> Any:
    """A replaceable operator: a name in `kinds`, `{"name": ..., **settings}`, or any callable."""
    allowed = f"{', '.join(kinds)}, or a function"
    return checked(default, partial(build, kinds=kinds), allowed, kinds=kinds)


def build(what: str, value: Any, kinds: Mapping[str, Any]) -> Any:
    """Turn any of the ways to write a part into a `Settings`."""
    given: dict[str, Any] = {}
    if isinstance(value, Mapping):
        given = dict(value)
        if "name" not in given:
            raise ValueError(f"{what} needs a name, one of: {', '.join(kinds)}.")
        value = given.pop("name")
    if not callable(value) and not isinstance(value, Settings):
        value = kinds[checks.one_of(what, value, kinds)]
    if isinstance(value, type):
        return value(**given)
    for name in given:
        checks.one_of(f"{what} setting", name, [])
    return value if isinstance(value, Settings) else Function(value)


def has_users_code(value: Any) -> bool:
    """Whether settings hold a function or a class from elsewhere, whose globals may change."""
    if value is None or isinstance(value, str | int | float | np.ndarray | np.generic | jax.Array):
        return False
    if isinstance(value, Factory):
        return has_users_code((value.given, *value.keywords.values()))
    if type(value) is tuple:
        return any(map(has_users_code, value))
    named = value if inspect.isfunction(value) else type(value)
    if str(named.__module__).split(".")[0] not in _TRUSTED or "<locals>" in named.__qualname__:
        return True
    parts = vars(value).values() if isinstance(value, Settings) else ()
    return any(map(has_users_code, parts))


def describe(value: Any, kinds: Mapping[str, Any] | None = None) -> Any:
    """Settings as plain data, in the form that `build` and TOML configs accept.

    This is for people and for configs. It names functions, and so cannot tell whether two are the
    same: `tracing.identity` does that.
    """
    names = {kind: name for name, kind in (kinds or {}).items()}
    if isinstance(value, Function):
        return names.get(value.fn) or describe(value.fn)
    if isinstance(value, Factory):
        return describe({"name": value.given, **value.keywords} if value.keywords else value.given)
    if isinstance(value, Settings):
        described = {
            name: describe(getattr(value, name), field.metadata.get("kinds"))
            for name, field in fields(value).items()
        }
        return {"name": names.get(type(value), type(value).__name__), **described}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def stack[S: Settings](settings: Sequence[S]) -> S:
    """Batch settings that differ only in their numbers, for `jax.vmap`. Stacks may be stacked."""
    if not settings:
        raise ValueError("stack needs at least one algorithm.")
    for other in settings:
        if not _same_structure(other, settings[0]):
            raise ValueError(
                "Only numbers may differ within a stack; sweep() also varies sizes and variants. "
                f"Got {settings[0]} and {other}."
            )
    xp: Any = jnp if checks.is_traced(settings) else np
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *settings)
