"""Which crossovers and mutations suit each kind of space."""

from typing import Any

from evojax_core.core.settings import Settings, fields
from evojax_core.core.space import Space

_MIXING = ["uniform", "one_point", "two_point"]
_REAL = {
    "crossover": ["blend", "sbx", "intermediate", *_MIXING, "none"],
    "mutation": ["gaussian", "polynomial"],
}
# The first of each is the default.
SUITED = {
    "box": _REAL,
    "unbounded": _REAL,
    "bits": {"crossover": [*_MIXING, "none"], "mutation": ["bit_flip"]},
    "permutation": {"crossover": ["order", "none"], "mutation": ["inversion", "swap"]},
}


def default_operators(algorithm: Settings, space: Space, *preferred: str) -> dict[str, Any]:
    """A name for each of the two that `algorithm` lacks. A built-in one that it has must suit."""
    defaults = {}
    for role, suited in SUITED[space.kind].items():
        kinds, given = fields(algorithm)[role].metadata["kinds"], getattr(algorithm, role)
        own = type(given), getattr(given, "fn", None)
        name = next((name for name, kind in kinds.items() if kind in own), None)
        if given is None:
            defaults[role] = next((name for name in preferred if name in suited), suited[0])
        elif name is not None and kinds[name] not in [kinds[option] for option in suited]:
            raise ValueError(
                f"The {role} {name!r} does not suit a {type(space).__name__}. "
                f"Use one of: {', '.join(suited)}."
            )
    return defaults
