"""Awaiting the synchronous core, which runs in threads of its own."""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from counterfoil.aio._driver import in_thread

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class Twin(Generic[T]):
    def __init__(self, sync: T) -> None:
        self._sync = sync


def twin(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    return twin_giving(lambda answer: answer, method)


def twin_giving(
    convert: Callable[[T], U], method: Callable[Concatenate[Any, P], T]
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, U]]:
    """A `Twin`'s method, with the signature and the docstring of the one that it forwards to."""

    @wraps(method)
    async def forward(self: Twin[Any], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return await in_thread(lambda: convert(method(self._sync, *args, **kwargs)))

    return forward


class Question(Generic[T]):
    """The twin of a property. A plain method would be true, and `while not session.done` would never loop."""

    def __init__(self, name: str, answer: Callable[[], T]) -> None:
        self._name, self._answer = name, answer

    async def __call__(self) -> T:
        return await in_thread(self._answer)

    def __await__(self) -> Generator[Any, None, T]:
        return self().__await__()

    def __bool__(self) -> bool:
        raise TypeError(f"In async code, write `await session.{self._name}()`.")
