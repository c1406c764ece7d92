"""Generation on one core: through gRPC, beside onnxruntime's bare step and a PyTorch loop.

python -m benchmarks.generation
"""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import netkiln
from benchmarks.serving.load import CLIENT_CORE, SERVER_CORE, on_cores
from netkiln.specs import TrainingSpec
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.stepping import step_example
from netkiln_workers.networks.language_model import LanguageModel
from tests.support.processes import Server

STREAMS = 64
PROMPT = "the quick brown fox "


@torch.inference_mode()
def pytorch_loop(manifest):
    model = LanguageModel(TrainingSpec.parse(manifest.spec).network, len(manifest.vocabulary.characters) + 1).eval()
    rates = []
    for onednn in (True, False):  # The faster counts.
        torch.backends.mkldnn.enabled = onednn
        token, state, start = torch.ones(1, 1, dtype=torch.int64), torch.zeros(*manifest.state_shape), time.monotonic()
        for _ in range(2000):
            scores, state = model(token, state)
            token = torch.multinomial((scores[0] / 0.8).softmax(dim=1), 1)
        rates.append(2000 / (time.monotonic() - start))
    return max(rates)


async def through_grpc(address, model, streams, seconds=4):
    """Characters a second, and times to the first token. Lengths vary, so that streams keep joining and leaving."""
    chance, waits, characters = np.random.default_rng(0), [], 0
    async with netkiln.AsyncClient(address) as kiln:

        async def keep_asking():
            nonlocal characters
            while time.monotonic() < start + seconds:
                asked = time.monotonic()
                async for reply in kiln.stream(model, PROMPT, max_tokens=int(chance.integers(500, 1500))):
                    waits.extend([time.monotonic() - asked] if asked else [])
                    asked, characters = 0, characters + len(reply.text) * (time.monotonic() < start + seconds)

        await kiln.generate(model)
        start = time.monotonic()
        await asyncio.gather(*(keep_asking() for _ in range(streams)))
    return characters / seconds, *np.percentile(waits[streams:], [50, 99]) * 1000


def main():
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        home = Path(name)
        letters = [chr(code) for code in (32, *range(59, 123))]
        (home / "corpus.txt").write_text("".join(np.random.default_rng(0).choice(letters, 1500)))
        with on_cores(SERVER_CORE):
            server = Server(home).start()
        try:
            for layers, hidden in ((1, 256), (2, 512)):
                network, file = {"kind": "lstm", "layers": layers, "hidden": hidden, "embedding": 64}, home / "m.onnx"
                with server.client() as kiln:
                    model = kiln.train(home / "corpus.txt", name="m", task="generate", network=network, epochs=1).wait()
                    model.export(file)
                time.sleep(4)  # The worker's next spare process is starting.
                manifest = model.record.manifest
                with on_cores(SERVER_CORE):
                    step_s = Session(file.read_bytes(), threads=1).seconds(
                        step_example(manifest.state_shape, STREAMS), 1
                    )
                    loop = pytorch_loop(manifest)
                with on_cores(CLIENT_CORE):
                    idle, busy = (asyncio.run(through_grpc(server.address, str(model), n)) for n in (1, STREAMS))
                print(f"LSTM {layers}x{hidden}: PyTorch loop {loop:,.0f}/s, bare step {STREAMS / step_s:,.0f}/s")
                print(
                    f"  {STREAMS} streams: {busy[0]:,.0f}/s, {busy[0] / loop:.1f}x and {busy[0] * step_s / STREAMS:.0%}"
                )
                print(f"  first token, ms: idle {idle[1]:.1f}, {idle[2]:.1f}; busy {busy[1]:.1f}, {busy[2]:.1f}")
                print(f"  one stream: {idle[0]:,.0f}/s")
        finally:
            server.stop()


if __name__ == "__main__":
    main()
