"""Predictions for more rows than fit in memory, over one PredictStream call."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from netkiln.client.channels import Channel
from netkiln.client.predicting import build_requests
from netkiln.client.records import is_data_frame
from netkiln.client.results import Prediction, Predictions
from netkiln.errors import InvalidInput
from netkiln.v1.models_pb2 import GetModelRequest
from netkiln.v1.predictions_pb2 import PredictRequest, PredictResponse

MAX_REQUESTS_IN_FLIGHT = 4


async def predict_stream(
    channel: Channel, model: str, rows: Any, *, batch_rows: int = 512, **request_fields: Any
) -> AsyncIterator[Prediction]:
    """Yields one prediction per row, in order.

    `rows` is read here and its requests reach gRPC through a queue. If gRPC read it, the caller's iterator would run
    in another thread or task, and its exceptions would not reach the caller.
    """
    version = await channel.call("Models.Get", GetModelRequest(model=model))
    model = f"{version.name}:{version.version}"  # One version answers all the rows, even if an alias moves.
    channel.manifests[model] = version.manifest
    send, requests = channel.request_queue()
    in_flight = 0
    try:
        async with aclosing(channel.stream("Predictions.PredictStream", requests, yield_on_start=True)) as replies:
            await anext(replies)  # Starts the call. This first item is not a reply.
            async for batch in _batches(rows, batch_rows):
                for request, _ in await build_requests(channel, model, batch):
                    request.MergeFrom(PredictRequest(model=model, **request_fields))
                    send(request)
                    in_flight += 1
                    if in_flight == MAX_REQUESTS_IN_FLIGHT:
                        for prediction in _read_reply(channel, model, await anext(replies)):
                            yield prediction
                        in_flight -= 1
            for _ in range(in_flight):
                for prediction in _read_reply(channel, model, await anext(replies)):
                    yield prediction
    finally:
        send(None)


def _read_reply(channel: Channel, model: str, reply: PredictResponse) -> Predictions:
    if reply.HasField("error"):
        raise InvalidInput(reply.error.reason, reply.error.message)
    predictions = Predictions()
    predictions.add(reply)
    channel.warn_once(model, predictions.warnings)
    return predictions.with_output_rows()


async def _batches(items: Any, batch_rows: int) -> AsyncIterator[Any]:
    """Groups single rows into lists of `batch_rows`. A data frame among the items is a batch of its own."""
    if is_data_frame(items):
        items = [items]
    rows: list[Any] = []
    async for item in _as_async_iterator(items):
        if is_data_frame(item):
            if rows:  # These came first, so they must be answered first.
                yield rows
                rows = []
            if len(item):
                yield item
        else:
            rows.append(item)
            if len(rows) >= batch_rows:
                yield rows
                rows = []
    if rows:
        yield rows


async def _as_async_iterator(items: Any) -> AsyncIterator[Any]:
    if hasattr(items, "__aiter__"):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
