"""A worker group's object on its worker. Dask must not move or remake it unseen."""

import threading
import uuid
from collections.abc import Callable
from typing import NoReturn, TypeVar

from distributed.protocol import dask_deserialize, dask_serialize

from streamhik.runtime.cluster import Lost

R = TypeVar("R")


class Member:
    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._held = make(*arguments)
        self._lock = threading.Lock()
        self.token = uuid.uuid4().hex  # a worker that restarts makes a member with another

    def call(self, token: str, method: Callable[..., R], *arguments: object) -> R:
        if token != self.token:
            raise Lost(token)
        with self._lock:  # a cancelled call may still be running
            return method(self._held, *arguments)

    def __reduce__(self) -> NoReturn:
        raise TypeError("it holds open files, so Dask must keep it in memory")


@dask_serialize.register(Member)
def _send_nothing(member: Member, context: object = None) -> tuple[dict, list]:
    """A worker retires only once its data has been sent to another. Spilling has no context."""
    if not context:
        raise NotImplementedError
    return {}, []


@dask_deserialize.register(Member)
def _receive_empty(header: dict, frames: list) -> Member:
    return Member(object)
