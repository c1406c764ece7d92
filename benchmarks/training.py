"""Training speed beside Lightning, a DataLoader loop and the best stock PyTorch, on a GPU if there is one.

python -m benchmarks.training [mlp] [lenet-5] [lstm] [sweep] [start] [streaming] [adamw]

All train the same network on the same rows, with AdamW and batches of 128. Lightning is used if it is installed.
"""

import sys
import threading
import time
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torch import nn
from torch.optim.adamw import adamw
from torch.utils.data import DataLoader, TensorDataset

from netkiln.specs import TrainingSpec
from netkiln_workers.training.optimisers import Optimiser
from tests.support.processes import Server

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 128
WINDOW = 64
SECONDS = 4  # For how long each peer is timed.
NO_AUGMENTATION = {"augmentation": {"rotate_degrees": 0, "scale": 0, "shift": 0}, "label_smoothing": 0}
SPECS = {
    "mlp": {"network": {"hidden": [256]}, **NO_AUGMENTATION},
    "lenet-5": {"preset": "lenet-5", **NO_AUGMENTATION},
    "lstm": {
        "network": {"kind": "lstm", "hidden": 256, "layers": 2, "embedding": 32, "dropout": 0},
        "window": WINDOW,
        "clip_norm": 0,
        "patience": 0,
    },
}
EPOCHS = {"mlp": 16, "lenet-5": 5, "lstm": 3}


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(65, 32)
        self.lstm = nn.LSTM(32, 256, 2, batch_first=True)
        self.scores = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 65))

    def forward(self, tokens):
        return self.scores(self.lstm(self.embedding(tokens))[0]).transpose(1, 2)


def stock_network(name):
    if name == "lenet-5":
        maps = [
            nn.Conv2d(1, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
        return nn.Sequential(
            *maps, nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)
        )
    return Lstm() if name == "lstm" else nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def data_of(name):
    """Random inputs and labels, since speed does not depend on what the rows show. The LSTM's text has no labels."""
    rng = np.random.default_rng(0)
    if name == "lstm":
        return rng.integers(1, 65, (2560, WINDOW + 1)), None
    return rng.integers(0, 256, (60_000, 28, 28), np.uint8), rng.integers(10, size=60_000)


def tensors_of(name):
    inputs, labels = data_of(name)
    inputs = torch.from_numpy(inputs)
    if labels is None:
        return inputs[:, :-1], inputs[:, 1:]
    return inputs[:, None] / 255, torch.from_numpy(labels)


def samples_per_s(network, optimiser, epoch):
    """Samples a second, after five steps to warm up. `epoch` returns one epoch's batches."""
    batches = (batch for _ in count() for batch in epoch())

    def run(steps):
        for x, y in islice(batches, steps):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x.to(DEVICE)), y.to(DEVICE)).backward()
            optimiser.step()
        getattr(torch, DEVICE).synchronize()

    run(5)
    start = time.monotonic()
    steps = 0
    while time.monotonic() - start <= SECONDS:
        run(5)
        steps += 5
    return steps * BATCH / (time.monotonic() - start)


def loader_of(name):
    return DataLoader(TensorDataset(*tensors_of(name)), BATCH, shuffle=True, drop_last=True)


def loader_loop(name):
    network, loader = stock_network(name).to(DEVICE), loader_of(name)
    return samples_per_s(network, torch.optim.AdamW(network.parameters()), lambda: loader)


def best_stock(name):
    """The rows on the device and a fused optimiser; on a GPU, also compiled."""
    x, y = (one.to(DEVICE) for one in tensors_of(name))

    def epoch():
        return ((x[rows], y[rows]) for rows in torch.randperm(len(x), device=DEVICE).split(BATCH)[:-1])

    networks = [stock_network(name).to(DEVICE)]
    if DEVICE == "cuda":
        networks.append(torch.compile(stock_network(name).to(DEVICE)))
    return max(samples_per_s(one, torch.optim.AdamW(one.parameters(), fused=True), epoch) for one in networks)


def with_lightning(name):
    try:
        import lightning
    except ImportError:
        return float("nan")
    times = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = stock_network(name)

        def training_step(self, batch):
            times.append(time.monotonic())
            return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    lightning.Trainer(
        devices=1,
        max_epochs=-1,
        max_time={"seconds": SECONDS},
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module(), loader_of(name))
    return (len(times) - 3) * BATCH / (times[-1] - times[2])


def seconds_of(event):
    return event.time.ToMilliseconds() / 1000


def job_for(kiln, name, call="train", **more):
    """Uploads the data and submits a job, by the client's method `call`. `more` overrides the spec."""
    inputs, labels = data_of(name)
    if labels is None:
        with TemporaryDirectory() as folder:
            path = Path(folder, "text.txt")
            path.write_text("".join(map(chr, inputs.ravel() + 192)), encoding="utf-8")  # A letter for each token.
            data = {"data": kiln.upload(path), "labels": None}
    else:
        data = {"data": kiln.upload(inputs), "labels": kiln.upload(labels)}
    epochs = EPOCHS[name] * (10 if DEVICE == "cuda" else 1)
    return getattr(kiln, call)(**data, name=name, **{**SPECS[name], "batch_size": BATCH, "epochs": epochs, **more})


def compare(kiln, name):
    """Our rate is that of a real job from the end of its first epoch, with its validation, checkpoints and events."""
    job = job_for(kiln, name)
    events = list(job.events())
    spec = job.record.resolved_spec
    ends = [event for event in events if event.progress.metrics]
    rows = 58_000 if name != "lstm" else 2560
    ours = rows * (ends[-1].progress.epoch - ends[0].progress.epoch) / (seconds_of(ends[-1]) - seconds_of(ends[0]))
    how = f"{spec.step}, {spec.precision}, {spec.layout}, {spec.threads} threads"
    print(
        f"{name}: netkiln {ours:,.0f} samples/s ({how}); "
        f"{spec.epochs} epochs served in {seconds_of(events[-1]) - seconds_of(events[0]):.1f} s"
    )
    for peer in (loader_loop, best_stock, with_lightning):
        theirs = peer(name)
        print(f"  {peer.__name__} {theirs:,.0f}: {ours / theirs:.2f}x", flush=True)


def sweep(kiln):
    def seconds(job):
        start = time.monotonic()
        job.finish()
        return time.monotonic() - start

    rates = np.geomspace(1e-4, 1e-2, 32).tolist()
    epochs = 30 if DEVICE == "cuda" else 2
    stacked = seconds(job_for(kiln, "mlp", "sweep", vary={"learning_rate": rates}, prune=False, epochs=epochs))
    in_turn = 8 * sum(seconds(job_for(kiln, "mlp", learning_rate=rate, epochs=epochs)) for rate in rates[:4])
    print(f"32 MLPs: {stacked:.1f} s as a sweep, and {in_turn:.1f} s in turn (timed on 4): {in_turn / stacked:.1f}x")


def start(kiln):
    """The job's summary is written just before its first step."""
    for cache in ("cold", "warm"):
        time.sleep(1)
        events = list(job_for(kiln, "mlp", epochs=1, image_shape="28x28").events())
        first = next(event for event in events if event.message.startswith("Task"))
        print(f"To the first step, {cache} cache: {seconds_of(first) - seconds_of(events[0]):.2f} s")


def streaming(home):
    """The training process's peak memory, with rows that fit in its budget and with ten times as many."""
    budget_bytes = 100_000_000
    peaks = []
    finished = threading.Event()

    def watch():
        while not finished.is_set():
            with suppress(psutil.Error, AttributeError):
                peaks.append(server.trainer().memory_info().rss)
            time.sleep(0.05)

    with Server(home, data_memory_bytes=budget_bytes) as server, server.client() as kiln:
        threading.Thread(target=watch, daemon=True).start()
        for rows in (2000, 10 * budget_bytes // 64**2):
            x = np.resize(np.random.default_rng(0).integers(0, 256, (999, 64, 64), np.uint8), (rows, 64, 64))
            data = {"data": kiln.upload(x), "labels": kiln.upload(np.arange(rows) % 9)}
            peaks.clear()
            job = kiln.train(**data, name="large", spec=SPECS["mlp"], epochs=1)
            job.finish()
            print(
                f"{x.nbytes / 1e6:,.0f} MB of rows: {max(peaks) / 1e6:.0f} MB at the peak, "
                f"{job.record.progress.samples_per_s:,.0f} samples/s"
            )
        finished.set()


def compare_adamw():
    """What calling PyTorch's private fused kernel gains over its public interfaces, in CPU time on one thread."""
    torch.set_num_threads(1)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    weights = list(network.parameters())
    inputs, labels = torch.randn(32, 64), torch.randint(10, (32,))
    ours = Optimiser(weights, [TrainingSpec(optimiser="adamw", learning_rate=1e-5, momentum=0.9, weight_decay=0.05)])
    stock = torch.optim.AdamW(weights, torch.tensor(1e-5), fused=True)
    moments = [[torch.zeros_like(one) for one in weights] for _ in range(2)]
    counts = [torch.zeros(()) for _ in weights]
    options = {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0.05, "eps": 1e-8, "amsgrad": False, "maximize": False}
    rate, full_rate = torch.tensor(1e-5), torch.ones(())

    @torch.no_grad()
    def with_function():
        adamw(weights, [one.grad for one in weights], *moments, [], counts, fused=True, lr=rate, **options)
        for one in weights:
            one.grad = None

    def with_class():
        stock.step()
        stock.zero_grad()

    updates = {"netkiln": lambda: ours.step(full_rate), "adamw()": with_function, "AdamW": with_class}
    step_us = {name: [] for name in updates}
    for _ in range(30):
        for name, update in updates.items():
            start = time.process_time()
            for _ in range(100):
                nn.functional.cross_entropy(network(inputs), labels).backward()
                update()
            step_us[name].append((time.process_time() - start) / 100 * 1e6)
    print("A small MLP's step:", ", ".join(f"{name} {np.median(times):.0f} µs" for name, times in step_us.items()))


def main():
    known = ["start", *SPECS, "sweep", "streaming", "adamw"]
    wanted = sys.argv[1:] or known
    if unknown := set(wanted) - set(known):
        sys.exit(f"There is no benchmark {min(unknown)!r}.\n\n{__doc__}")
    with TemporaryDirectory() as home:
        with Server(Path(home)) as server, server.client() as kiln:
            server.trainer()
            for name in wanted:
                if name in SPECS:
                    compare(kiln, name)
                elif name == "start":
                    start(kiln)
                elif name == "sweep":
                    sweep(kiln)
        if "streaming" in wanted:
            streaming(Path(home))
    if "adamw" in wanted:
        compare_adamw()


if __name__ == "__main__":
    main()
