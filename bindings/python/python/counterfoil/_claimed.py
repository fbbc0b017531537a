"""Runs a function under a claim."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Protocol, overload
from uuid import UUID

from ._claims import HeldClaim, NothingHappened
from ._errors import Error, Retry, Superseded
from ._outcomes import Reply
from ._threads import acquire_in_thread, finish_in_thread

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec

    P = ParamSpec("P")

    class Decorator(Protocol):
        @overload
        def __call__(
            self, function: Callable[P, Coroutine[Any, Any, Any]]
        ) -> Callable[Concatenate[str, str | UUID, P], Coroutine[Any, Any, Reply]]: ...
        @overload
        def __call__(self, function: Callable[P, Any]) -> Callable[Concatenate[str, str | UUID, P], Reply]: ...


# The work is done and only this process knows its result, so a store that is recovering gets this long to take it.
_COMPLETE_WITHIN_SECONDS = 30
_COMPLETE_EVERY_SECONDS = 0.05

Begin = Callable[[], "Reply | HeldClaim"]


def under_claim(
    function: Callable[..., Any],
    begin: Callable[[str, str | UUID, dict[str, Any], Any], Reply | HeldClaim],
    recorded: Callable[[HeldClaim], Reply | None],
    detail: Callable[..., Any] | None,
) -> Callable[..., Any]:
    """Wraps `function` as `Store.claimed` describes. `begin` is given the scope, key, payload and detail."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator cannot run under a claim, since calling it does none of its work")
    signature = inspect.signature(function)
    # An optional argument that is None is left out, so that a release can add one and still match old receipts.
    optional = {name for name, parameter in signature.parameters.items() if parameter.default is None}

    def beginning(scope: str, key: str | UUID, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Begin:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        payload = {name: value for name, value in bound.arguments.items() if value is not None or name not in optional}
        return functools.partial(begin, scope, key, payload, detail(*args, **kwargs) if detail else None)

    def call(scope: str, key: str | UUID, /, *args: Any, **kwargs: Any) -> Reply:
        begun = beginning(scope, key, args, kwargs)()
        if isinstance(begun, Reply):
            return begun
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            _give_up(begun, _has_done_nothing(error))
            raise
        return _complete(begun, result, recorded)

    async def call_async(scope: str, key: str | UUID, /, *args: Any, **kwargs: Any) -> Reply:
        begun = await begin_in_thread(beginning(scope, key, args, kwargs))
        if isinstance(begun, Reply):
            return begun
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            await finish_in_thread(functools.partial(_give_up, begun, _has_done_nothing(error)))
            raise
        return await finish_in_thread(functools.partial(_complete, begun, result, recorded))

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    # `help` would otherwise show the parameters without the scope and the key.
    del wrapper.__wrapped__
    return wrapper


def _has_done_nothing(error: BaseException) -> bool:
    if not isinstance(error, NothingHappened) or error._has_released:
        return False
    error._has_released = True
    return True


def _give_up(held: HeldClaim, has_done_nothing: bool) -> None:
    # If this fails the lease ends by itself, so the function's own exception matters more.
    with held, suppress(Error):
        if has_done_nothing and not held.reserved:
            held.release()


def _complete(held: HeldClaim, result: object, recorded: Callable[[HeldClaim], Reply | None]) -> Reply:
    deadline, is_retry = time.monotonic() + _COMPLETE_WITHIN_SECONDS, False
    with held:
        while True:
            try:
                return held.complete(lambda _: result)
            except Superseded:
                # An earlier attempt's commit may have reached the disk after all.
                if is_retry and (reply := recorded(held)):
                    return reply
                raise
            except Error as error:
                if error.retry is not Retry.LATER or time.monotonic() > deadline:
                    raise
            is_retry = True
            time.sleep(_COMPLETE_EVERY_SECONDS)


async def begin_in_thread(begin: Begin) -> Reply | HeldClaim:
    """Begins a claim off the event loop. If the caller is cancelled meanwhile, the claim is not left behind."""
    return await acquire_in_thread(begin, lambda begun: _give_up(begun, True) if isinstance(begun, HeldClaim) else None)
