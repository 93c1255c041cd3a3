"""A Dask cluster as a plain `Executor`. Nothing else in the package knows of Dask."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from typing import Any, TypeVar

from ferro_learn_ros.core.errors import InputError

_T = TypeVar("_T")

_TIMEOUT = 10
"""s for the scheduler to answer, and again for its first worker to join."""
_RECOUNT = 5.0
"""s between counts of the workers, which come and go."""
_ONE_AT_A_TIME = threading.Lock()
"""CasADi's expressions are not safe between threads, and a worker has several by default."""


class Cluster(Executor):
    """Use it in a `with` block. Dask itself runs a lost worker's job again elsewhere."""

    def __init__(self, address: str, *, prefer_gpu: bool = False) -> None:
        from distributed import Client

        self.prefer_gpu = prefer_gpu
        """Whether jobs go to the workers that declare the resource GPU, while there are any."""
        self._address, self._counted = address, -math.inf
        self._resources: dict[str, dict[str, float]] = {}
        try:
            self._client: Any = Client(address, timeout=_TIMEOUT, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError):
            raise InputError(
                f"--scheduler: no Dask scheduler answers at {address[:200]!r}. Give the address "
                "that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from None
        deadline = time.monotonic() + _TIMEOUT
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                self.shutdown()
                raise InputError(f"--scheduler: it has no worker. Run: dask worker {address}")
            time.sleep(0.1)

    @property
    def workers(self) -> int:
        """How many jobs to give it at once. With no worker, one waits for the next to join."""
        return len(self._gpus() or self._resources) or 1

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """A job that brings down every worker it is given to ends in `BrokenExecutor`."""
        self._check()
        where = {"workers": gpus, "allow_other_workers": True} if (gpus := self._gpus()) else {}
        executor = self._client.get_executor(pure=False, **where)
        future: Future[_T] = Future()
        executor.submit(_alone, _Call(fn, args, kwargs)).add_done_callback(
            partial(_pass_on, future)
        )
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:  # noqa: ARG002
        """Leave the cluster running, and drop the jobs that are still ours."""
        self._client.close()

    def _check(self) -> None:
        if self._client.status != "running":
            raise ConnectionError(f"The scheduler at {self._address} is gone. Run this again.")

    def _gpus(self) -> list[str]:
        if time.monotonic() - self._counted > _RECOUNT:
            self._check()
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
            self._resources = {name: each["resources"] for name, each in workers.items()}
            self._counted = time.monotonic()
        return [name for name, has in self._resources.items() if self.prefer_gpu and has.get("GPU")]


def _pass_on(ours: Future[_T], theirs: Future[_T]) -> None:
    """Tell what went wrong in words that need no knowledge of Dask."""
    from distributed import KilledWorker

    if theirs.cancelled():
        ours.set_exception(ConnectionError("The scheduler dropped the job. Run this again."))
    elif isinstance(error := theirs.exception(), KilledWorker):
        ours.set_exception(BrokenExecutor("Every worker that was given this job died of it."))
    elif isinstance(error, ImportError):
        ours.set_exception(InputError(f"--scheduler: on a worker: {error}. Install it there."))
    elif error:
        ours.set_exception(error)
    else:
        ours.set_result(theirs.result())


class _Call:
    """Keeps Dask from looking into the arguments, and rebuilding those that it thinks it knows."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs


def _alone(call: _Call) -> Any:
    with _ONE_AT_A_TIME:
        return call.function(*call.args, **call.kwargs)
