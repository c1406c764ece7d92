"""The SDK without asyncio. Each method runs its asynchronous counterpart to completion over a blocking channel."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from netkiln.client.asynchronous import AsyncClient
from netkiln.client.channels import BlockingChannel, File
from netkiln.client.jobs import AsyncJob, JobBase
from netkiln.client.models import AsyncModel, ModelBase

P = ParamSpec("P")
T = TypeVar("T")
Async = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
Blocking = Callable[Concatenate[Any, P], T]


def _run(coroutine: Any) -> Any:
    """Runs a coroutine without an event loop. On a blocking channel it never suspends, so one step finishes it."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("A blocking call tried to wait for an event loop.")


@overload
def _blocking(method: Async[P, AsyncJob]) -> "Blocking[P, Job]": ...
@overload
def _blocking(method: Async[P, AsyncModel]) -> "Blocking[P, Model]": ...
@overload
def _blocking(method: Async[P, list[AsyncJob]]) -> "Blocking[P, list[Job]]": ...
@overload
def _blocking(method: Async[P, list[AsyncModel]]) -> "Blocking[P, list[Model]]": ...
@overload
def _blocking(method: Async[P, T]) -> Blocking[P, T]: ...
def _blocking(method: Any) -> Any:
    """Turns an asynchronous method into a blocking one, which calls it on `self._inner`."""

    @wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        return _with_blocking_handles(_run(method(self._inner, *arguments, **options)))

    return call


def _blocking_iterator(method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> Blocking[P, Iterator[T]]:
    """Turns a method that returns an asynchronous iterator into one that returns an ordinary iterator."""

    @wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Iterator[T]:
        items: Any = method(self._inner, *arguments, **options)
        try:
            while (item := _run(anext(items, None))) is not None:
                yield item
        finally:
            _run(items.aclose())

    return call  # type: ignore[return-value]


def _with_blocking_handles(result: Any) -> Any:
    """Replaces each AsyncJob or AsyncModel in a call's result with a Job or a Model."""
    if type(result) is list:  # Not isinstance, because `Predictions` is a list too and must stay as it is.
        return [_with_blocking_handles(item) for item in result]
    if isinstance(result, AsyncJob):
        return Job(result)
    if isinstance(result, AsyncModel):
        return Model(result)
    return result


class Model(ModelBase):
    """A model version. It has the methods of `AsyncModel`, in blocking form."""

    def __init__(self, inner: AsyncModel) -> None:
        self._inner = inner
        self.record = inner.record

    predict = _blocking(AsyncModel.predict)
    stream = _blocking_iterator(AsyncModel.stream)
    generate = _blocking(AsyncModel.generate)
    predict_stream = _blocking_iterator(AsyncModel.predict_stream)
    export = _blocking(AsyncModel.export)


class Job(JobBase):
    """A job. It has the methods of `AsyncJob`, in blocking form."""

    def __init__(self, inner: AsyncJob) -> None:
        self._inner = inner

    record = property(lambda self: self._inner.record)
    refresh = _blocking(AsyncJob.refresh)
    finish = _blocking(AsyncJob.finish)
    download = _blocking(AsyncJob.download)
    wait = _blocking(AsyncJob.wait)
    cancel = _blocking(AsyncJob.cancel)
    resume = _blocking(AsyncJob.resume)
    delete = _blocking(AsyncJob.delete)
    events = _blocking_iterator(AsyncJob.events)


class Client:
    """Has the arguments and methods of `AsyncClient`, in blocking form. Threads may share one client."""

    def __init__(
        self,
        address: str | None = None,
        ca_file: File = None,
        *,
        api_key: str | None = None,
        cert_file: File = None,
        key_file: File = None,
    ) -> None:
        self._inner = AsyncClient(BlockingChannel(address, ca_file, api_key, cert_file, key_file))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    train = _blocking(AsyncClient.train)
    sweep = _blocking(AsyncClient.sweep)
    evaluate = _blocking(AsyncClient.evaluate)
    predict = _blocking(AsyncClient.predict)
    batch = _blocking(AsyncClient.batch)
    predict_stream = _blocking_iterator(AsyncClient.predict_stream)
    upload = _blocking(AsyncClient.upload)
    dataset = _blocking(AsyncClient.dataset)
    datasets = _blocking(AsyncClient.datasets)
    delete_dataset = _blocking(AsyncClient.delete_dataset)
    job = _blocking(AsyncClient.job)
    jobs = _blocking(AsyncClient.jobs)
    model = _blocking(AsyncClient.model)
    models = _blocking(AsyncClient.models)
    set_alias = _blocking(AsyncClient.set_alias)
    delete_model = _blocking(AsyncClient.delete_model)
    roll_back = _blocking(AsyncClient.roll_back)
    import_model = _blocking(AsyncClient.import_model)
    quantise = _blocking(AsyncClient.quantise)
    stream = _blocking_iterator(AsyncClient.stream)
    generate = _blocking(AsyncClient.generate)
    create_key = _blocking(AsyncClient.create_key)
    keys = _blocking(AsyncClient.keys)
    revoke_key = _blocking(AsyncClient.revoke_key)
