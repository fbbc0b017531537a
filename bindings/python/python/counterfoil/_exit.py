"""Tells the native half that the interpreter is about to end, after the program's own `atexit` functions have run."""

from __future__ import annotations

import atexit

from ._native import prepare_for_exit


class _LastAtExit:
    """`atexit` calls its functions in no useful order, but lets go of them only when it has called them all."""

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        # A child of `multiprocessing` clears the functions too, and goes on.
        if self.is_exiting:
            prepare_for_exit()


def register() -> None:
    atexit.register(_LastAtExit())
