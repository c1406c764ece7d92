"""The ordinary mistakes that clients make. Each may be answered or refused, but must not hurt anyone else."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np

from benchmarks.soak.inputs import COSTLY_MODELS, expanding_tables, write_large_csv
from netkiln.errors import NetkilnError
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln.v1.predictions_pb2_grpc import PredictionsStub
from tests.support.graphs import adder, install
from tests.support.samples import write_files

MANY_MODELS = 300
UNREAD_STREAMS = 300


class Mistakes:
    """Each method whose name begins with `make_` is one."""

    def __init__(self, server, kiln, folder):
        self.server, self.kiln, self.folder = server, kiln, folder
        self.outcomes = []
        """For each call that was made: what it was, and the reason of its error or else OK."""
        self.short_generation_s = []
        write_large_csv(folder / "large.csv")
        self.expanding = [folder / name for name in expanding_tables()]
        write_files(folder, expanding_tables())
        for name, content in COSTLY_MODELS.items():
            install(kiln, folder, name, content)
        install(kiln, folder, "damaged", adder(-1))

    @contextmanager
    def trying(self, what):
        try:
            yield
        except NetkilnError as error:
            self.outcomes.append((what, error.reason))
        else:
            self.outcomes.append((what, "OK"))

    def make_large_upload(self):
        with self.trying("a CSV of 347 MB"):
            self.kiln.delete_dataset(self.kiln.upload(self.folder / "large.csv").id)

    def make_expanding_tables(self):
        for file in self.expanding:
            with self.trying(f"uploading {file.name}"):
                self.kiln.delete_dataset(self.kiln.upload(file).id)
            with self.trying(f"predicting {file.name}"):
                self.kiln.predict("churn", file)

    def make_large_request(self):
        with self.trying("256 rows of 512 tokens"):
            self.kiln.predict("attention", np.ones((256, 512), np.float32), timeout_s=60)

    def make_many_models(self):
        for number in range(MANY_MODELS):
            with self.trying("one of 300 models"):
                self.kiln.predict(f"many-{number}", np.ones((1, 4), np.float32))

    def make_costly_runs(self):
        with self.trying("an endless loop"):
            self.kiln.predict("counter", {"steps": np.array(10**15)}, timeout_s=1)
        with self.trying("four billion zeros"):
            self.kiln.predict("fill", {"size": np.array([4 * 10**9])}, timeout_s=10)
        for side in [4] * 5 + [4000]:
            with self.trying(f"a float that sets the cost to {side}"):
                self.kiln.predict("float-cost", {"side": np.array([side], np.float32)}, timeout_s=10)

    def make_deletion_of_a_running_model(self):
        install(self.kiln, self.folder, "doomed", COSTLY_MODELS["counter"])
        with ThreadPoolExecutor(1) as pool, self.trying("an endless loop whose model is deleted"):
            running = pool.submit(self.kiln.predict, "doomed", {"steps": np.array(10**15)}, timeout_s=20)
            time.sleep(0.5)
            self.kiln.delete_model("doomed")
            running.result()

    def make_heavy_work(self):
        def beams(_):
            with self.trying("beam search"):
                self.kiln.predict("french", ["one two six zero"] * 200, beams=16)

        def embeddings(_):
            with self.trying("embeddings"):
                self.kiln.predict("story", ["the cat sat " * 2000], embedding=True)

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(beams, range(8))), list(pool.map(embeddings, range(8)))

    def make_half_sent_http_bodies(self):
        host, port = self.server.http_address.split(":")
        head = f"POST /v2/models/mlp/infer HTTP/1.1\r\nHost: {host}\r\nContent-Length: 60000000\r\n\r\n".encode()
        with ExitStack() as open_sockets:
            for _ in range(30):
                connection = open_sockets.enter_context(socket.create_connection((host, int(port)), timeout=1))
                try:
                    connection.sendall(head + b" " * 50_000_000)
                except OSError:
                    self.outcomes.append(("a half-sent HTTP body", "CUT_OFF"))
                else:
                    self.outcomes.append(("a half-sent HTTP body", "HELD"))

    def make_unread_streams(self):
        with grpc.insecure_channel(self.server.address) as channel:
            request = GenerateRequest(model="story", max_tokens=100_000)
            streams = [PredictionsStub(channel).Generate(request) for _ in range(UNREAD_STREAMS)]
            time.sleep(2)
            start = time.monotonic()
            self.kiln.generate("story", "the", max_tokens=5)
            self.short_generation_s.append(time.monotonic() - start)
            for stream in streams:
                stream.cancel()

    def make_call_to_a_damaged_model(self):
        versions = (self.server.home / "artifacts").rglob("model.onnx")
        for file in [file for file in versions if file.stat().st_size < 1000 and file.read_bytes() == adder(-1)]:
            with file.open("r+b") as damaged:
                os.pwrite(damaged.fileno(), bytes(4), file.read_bytes().index(np.float32(-1).tobytes()))
        with self.trying("a model with a zeroed block"):
            self.kiln.predict("damaged", np.ones((1, 4), np.float32))
