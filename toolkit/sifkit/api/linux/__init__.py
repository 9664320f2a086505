"""On a Mac or on ARM Linux, call a function of the API in an x86-64 Linux container."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from sifkit.core.machine import is_x86_linux

P = ParamSpec("P")
T = TypeVar("T")


def on_linux(function: Callable[P, T]) -> Callable[P, T]:
    """The function must be at the top of its module, and pickle must accept its values."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_x86_linux():
            return function(*args, **kwargs)
        from sifkit.api.linux.container import call_in_container

        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        return cast(T, call_in_container(call, arguments))

    return call
