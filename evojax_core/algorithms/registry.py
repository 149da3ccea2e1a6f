"""Algorithms by name, as configs and stored results refer to them."""

from collections.abc import Iterator, Mapping

from evojax_core.core.algorithm import Algorithm


class _Registry(Mapping[str, type[Algorithm]]):
    """Every public subclass of `Algorithm` that has been imported, the user's included."""

    def _known(self) -> dict[str, type[Algorithm]]:
        kinds = Algorithm.__subclasses__()
        for kind in kinds:
            kinds += kind.__subclasses__()
        known: dict[str, type[Algorithm]] = {}
        # A user's class never takes the name of a built-in one.
        for kind in sorted(kinds, key=lambda kind: not kind.__module__.startswith("evojax_core.")):
            if not kind.__name__.startswith("_"):
                known.setdefault(kind.__name__, kind)
        return known

    def __getitem__(self, name: str) -> type[Algorithm]:
        return self._known()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._known())

    def __len__(self) -> int:
        return len(self._known())


ALGORITHMS = _Registry()
