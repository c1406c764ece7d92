"""Generation, text columns and forecasts, through each interface."""

import asyncio
import json
import queue
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import pandas as pd
import pytest

import netkiln
from netkiln.protocol.names import ModelRef
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln.v1.predictions_pb2_grpc import PredictionsStub
from netkiln_service.serving.generator import EMBEDDINGS, MAX_UNREAD_TOKENS
from netkiln_service.serving.model import ServedModel
from tests.service.test_inference_protocol import Triton
from tests.support.checks import refused
from tests.support.in_process import InProcessServer
from tests.support.jobs import train
from tests.support.processes import Server, until
from tests.support.samples import json_lines, reviews, sales, story

SMALL = {"network": {"kind": "lstm", "hidden": 48}, "epochs": 12}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    from netkiln_core.store import Store
    from netkiln_core.system.settings import Settings

    store = Store(Settings(home=tmp_path_factory.mktemp("home")))
    store.database.migrate()
    train(store, story().encode(), name="story", spec=SMALL)
    train(store, b"zz" * 100, name="story", spec={**SMALL, "epochs": 1})
    train(store, json_lines(reviews()), name="mood", spec={"target": "mood", "inputs": "text"})
    train(store, json_lines(reviews()), name="stars", spec={"target": "stars", "inputs": "text", "epochs": 10})
    train(store, json_lines(sales()), name="sales", spec={"target": "sold", "horizon": 2, "epochs": 5})
    return store


@pytest.fixture(scope="module", params=["express", "grpcio"])
def server(home, request):
    with Server(home.settings.home, "serve", transport=request.param) as server:
        yield server


def test_a_seeded_stream_is_the_same_alone_and_among_others(kiln):
    def text(seed):
        return kiln.generate("story", story()[: seed * 37], seed=seed, max_tokens=300 + seed, top_k=seed % 5)

    alone = [text(seed) for seed in range(40)]
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(text, range(40))) == alone
    assert (len(alone[0]), alone[0].finish_reason, alone[0].version) == (300, "length", 1)
    assert kiln.generate("story") != kiln.generate("story")


def test_stops_log_probabilities_and_alternatives(kiln):
    text = kiln.generate("story", "my dog sees a b", temperature=0, stop=[".\n", "zebra"], alternatives=3)
    assert (text, text.finish_reason, [token.text for token in text.tokens]) == ("ird", "stop", list("ird.\n"))
    best = text.tokens[0].alternatives
    assert (len(best), best[0].text, best[0].log_probability) == (3, "i", text.tokens[0].log_probability)
    assert (
        best[0].log_probability > -0.5 and best[0].log_probability > best[1].log_probability >= best[2].log_probability
    )


def test_odd_prompts_work_and_bad_settings_are_named(kiln):
    for prompt in ("", "Ωmega \0", story() * 5):
        assert len(kiln.generate("story", prompt, max_tokens=5)) == 5
    for name, value in {
        "max_tokens": 0,
        "temperature": -1,
        "top_p": 0,
        "stop": "",
        "alternatives": 21,
        "typo": 1,
    }.items():
        with refused("BAD_SAMPLING", name):
            kiln.generate("story", **{name: value})
    with refused("PROMPT_TOO_LONG"):
        kiln.generate("story", "a" * 1_000_001)
    with refused("WRONG_TASK"):
        kiln.generate("mood")


def test_a_stream_keeps_its_version_through_a_swap(server, kiln):
    async def scenario():
        async with netkiln.AsyncClient(server.address) as other:
            await other.set_alias("story", "live", 1)
            replies = other.stream("story@live", max_tokens=20_000)
            first = await anext(replies)
            await other.set_alias("story", "live", 2)
            assert set(await other.generate("story@live")) == {"z"}
            return [first, *[reply async for reply in replies]]

    replies = asyncio.run(scenario())
    assert {reply.version for reply in replies} == {1} and sum(len(reply.text) for reply in replies) == 20_000
    assert 1 < len(replies) < 2000


def test_slow_cancelled_and_long_streams_hold_up_nobody(home, monkeypatch):
    monkeypatch.setattr(home.settings, "max_batch_rows", 2)
    generator = ServedModel(home, ModelRef("story", 1)).generator

    async def whole(**settings):
        return "".join([reply.text async for reply in generator.generate(GenerateRequest(seed=1, **settings))])

    async def scenario():
        unread = [generator.generate(GenerateRequest(seed=1, max_tokens=5000)) for _ in range(2)]
        firsts = [(await anext(stream)).text for stream in unread]
        expected = await whole(max_tokens=5000)  # It gets a slot, since those two have left the batch.
        assert all(len(reader.tokens) < 2 * MAX_UNREAD_TOKENS for reader in generator._readers.values())
        assert firsts[0] + "".join([reply.text async for reply in unread[0]]) == expected
        await unread[1].aclose()
        assert not generator._readers
        reading = asyncio.create_task(whole(prompt="a" * 1_000_000))
        await asyncio.sleep(0.1)
        assert await whole(max_tokens=50) == expected[:50] and not reading.done()
        reading.cancel()

    asyncio.run(scenario())


def test_streams_take_turns_and_a_new_one_goes_first(home, monkeypatch):
    monkeypatch.setattr(home.settings, "max_batch_rows", 2)
    generator = ServedModel(home, ModelRef("story", 1)).generator
    texts = {}

    async def read(name, max_tokens):
        async for reply in generator.generate(GenerateRequest(seed=1, max_tokens=max_tokens)):
            texts[name] = texts.get(name, "") + reply.text

    async def scenario():
        await read("alone", 300)
        long_ones = [asyncio.create_task(read(number, 100_000)) for number in range(7)]
        while not all(len(texts.get(number, "")) >= 300 for number in range(7)):
            await asyncio.sleep(0.01)
        await read("short", 5)
        assert not any(task.done() for task in long_ones)

    asyncio.run(scenario())
    assert {texts[number][:300] for number in range(7)} == {texts["alone"]} and texts["short"] == texts["alone"][:5]


@pytest.mark.parametrize("port", ["express", "grpcio", "http"])
def test_a_stream_that_nobody_reads_takes_no_turn(home, port):
    settings = {"max_tokens": 100_000, "alternatives": 20}
    with (
        InProcessServer(home.settings.home, transport="grpcio" if port == "grpcio" else "express") as server,
        # Without this option, the client's library itself reads megabytes ahead.
        grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel,
        socket.create_connection(server.http_port) as http,
    ):
        if port == "http":
            body = json.dumps({"text_input": "", **settings})
            head = f"POST /v2/models/story/generate_stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            http.sendall(f"{head}\r\n\r\n{body}".encode())
            read_more = partial(http.recv, 1 << 20)
        else:
            read_more = partial(next, PredictionsStub(channel).Generate(GenerateRequest(model="story", **settings)))
        read_more()
        generator = server.catalog.routes["story"].only.generator
        [stream] = generator._readers

        def has_paused():
            position = stream.position
            time.sleep(0.1)
            return stream.position == position and not generator._running

        until(has_paused)
        paused_at = stream.position
        assert paused_at < 10_000
        while stream.position == paused_at:
            read_more()


def test_embeddings_stop_when_their_caller_leaves(home):
    generator = ServedModel(home, ModelRef("story", 1)).generator

    async def scenario():
        texts = ["the cat", "a dog"]
        np.testing.assert_array_equal(await generator.embed(texts, lambda: None), generator.embeddings(texts))
        ticks = []
        endless = asyncio.create_task(generator.embed(texts * 1_000_000, lambda: ticks.append(1)))
        while not ticks:
            await asyncio.sleep(0.01)
        endless.cancel()

    asyncio.run(scenario())
    until(lambda: not EMBEDDINGS._unfinished, 10)


def test_tritons_stream_and_rest_routes_give_the_same_text(server, kiln):
    settings = {"seed": 3, "max_tokens": 2000}
    expected = kiln.generate("story", "the ", **settings)
    triton, replies, prompt = Triton(server, "grpc"), queue.Queue(), {"text_input": np.array([b"the "], object)}
    assert triton.infer("story", prompt, parameters=settings).as_numpy("text_output")[0].decode() == expected
    triton.client.start_stream(lambda result, error: replies.put(result or error))
    triton.client.async_stream_infer(
        "story", triton.inputs({**prompt, "max_tokens": np.array([2000])}), parameters={"seed": 3}
    )
    parts = [replies.get(timeout=20)]
    while not parts[-1].get_response().parameters["triton_final_response"].bool_param:
        parts.append(replies.get(timeout=20))
    triton.client.close()
    assert len(parts) > 1 and b"".join(part.as_numpy("text_output")[0] for part in parts).decode() == expected

    def post(route, **body):
        with urllib.request.urlopen(
            f"http://{server.http_address}/v2/models/story/{route}", json.dumps(body).encode()
        ) as reply:
            return reply.read().decode()

    assert json.loads(post("generate", text_input="the ", parameters=settings))["text_output"] == expected
    events = [
        json.loads(line[6:]) for line in post("generate_stream", text_input="the ", **settings).split("\n\n")[:-1]
    ]
    assert "".join(event["text_output"] for event in events) == expected and events[-1]["finish_reason"] == "length"
    with pytest.raises(urllib.error.HTTPError, match="400"):
        post("generate_stream", text_input="", max_tokens="many")
    assert server.json("generate", "story", "--prompt", "the ", "--seed", 3, "--max-tokens", 2000)["text"] == expected
    assert (
        server.cli("generate", "story", "--prompt", "the ", "--seed", 3, "--max-tokens", 2000).stdout == expected + "\n"
    )
    assert [len(one.text) for one in kiln.predict("story", ["a", "b"])] == [200, 200]


def test_texts_come_as_strings_rows_frames_files_or_tensors(server, kiln, tmp_path):
    texts = ["great, great film", "an awful, dull plot"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    (tmp_path / "a.csv").write_text("id;TEXT\n" + "".join(f"{n};{text}\n" for n, text in enumerate(texts)))
    rows = [{"text": text} for text in texts]
    expected = kiln.predict("mood", texts)
    assert expected.labels == ["good", "bad"]
    for inputs in (rows, pd.DataFrame(rows), np.array(texts), {"text": texts}, tmp_path / "a.txt", tmp_path / "a.csv"):
        assert kiln.predict("mood", inputs) == expected
    assert len(kiln.predict("mood", str(tmp_path / "a.txt"))) == 1  # Text stays text, even if it names a file.
    result = Triton(server, "http").infer("mood", {"text": np.array([text.encode() for text in texts], object)})
    assert result.as_numpy("probabilities").argmax(axis=1).tolist() == [1, 0]
    stars = [one["value"] - 1e6 for one in server.json("predict", "stars", tmp_path / "a.csv")["predictions"]]
    assert stars[0] > 3.5 > 2.5 > stars[1]
    assert "good" in server.cli("predict", "mood", "--text", texts[0]).stdout
    with refused("NO_SUCH_COLUMN", "'text'", "'review'"):
        kiln.predict("mood", [{"review": "x"}])


def test_a_forecast_names_its_series_and_times(server, kiln):
    frame = pd.DataFrame(sales()).astype({"day": "datetime64[s]"}).set_index("day")
    found = kiln.predict("sales", frame)
    assert sorted((one.series, one.time) for one in found)[:2] == [("large", "2023-10-28"), ("large", "2023-10-29")]
    columns = {
        key: np.array([row[key] for row in sales()], float if key == "sold" else object)
        for key in ("day", "shop", "sold")
    }
    result = Triton(server, "grpc").infer("sales", columns)
    assert result.as_numpy("forecast").ravel().tolist() == pytest.approx(found.values)
    assert result.as_numpy("time").shape == (2, 2)
    with refused("BAD_VALUES", "'abc'"):
        kiln.predict("sales", [{"day": "2024-01-01", "shop": "new", "sold": "abc"}])
