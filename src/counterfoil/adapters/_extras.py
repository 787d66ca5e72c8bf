"""Telling the user which extra an adapter needs."""

from importlib.util import find_spec

from counterfoil.errors import CounterfoilError


class MissingExtra(CounterfoilError, ImportError):
    def __init__(self, extra: str, module: str) -> None:
        super().__init__(
            "missing_extra",
            f"This adapter needs {module}, which is not installed. It comes with the extra "
            f'counterfoil[{extra}]: in a checkout, run `pip install ".[{extra}]"`.',
        )


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtra(extra, module)
