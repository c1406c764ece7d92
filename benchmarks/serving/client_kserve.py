"""Runs in KServe's environment. Its arguments are the gRPC and HTTP addresses."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(grpc_address, http_address):
    over_grpc, over_rest = InferenceGRPCClient(grpc_address), InferenceRESTClient(RESTConfig(protocol="v2"))
    url, answers = f"http://{http_address}", []
    assert (
        await over_grpc.is_server_live()
        and await over_grpc.is_server_ready()
        and await over_grpc.is_model_ready("plus")
    )
    assert await over_rest.is_server_live(url) and await over_rest.is_server_ready(url)
    assert await over_rest.is_model_ready(url, "plus") and not await over_rest.is_model_ready(url, "nobody")

    def request(binary):
        x = InferInput("x", [1, 4], "FP32")
        x.set_data_from_numpy(np.array([[1, 2, 3, 4]], np.float32), binary_data=binary)
        return InferRequest("plus", [x])

    for binary in (False, True):
        answers += [
            await over_grpc.infer(request(binary)),
            await over_rest.infer(url, request(binary), model_name="plus"),
        ]
    print(json.dumps([answer.outputs[0].as_numpy().ravel().tolist() for answer in answers]))


asyncio.run(main(*sys.argv[1:]))
