"""MLServer and Triton's Python backend, each in its own environment, serving the same files with onnxruntime."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import psutil

from benchmarks.serving.load import INFER, call
from benchmarks.serving.models import SHAPES, infer_request, inputs
from tests.support.processes import free_port, until

HERE = Path(__file__).parent
SERVERS = ("mlserver", "triton")
PACKAGES = {
    "mlserver": ["mlserver==1.7.1", "onnxruntime"],
    "kserve": ["kserve"],
    "triton": ["nvidia-pytriton", "numpy<2", "onnxruntime"],
}


def install(environments, peer):
    folder = environments / peer
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", "--upgrade", "pip"], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES[peer]], check=True)
        (folder / "installed").touch()


def _mlserver(programs, folder, port):
    ports = {"grpc_port": port, "http_port": free_port(), "metrics_port": free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports}
    (folder / "settings.json").write_text(json.dumps(settings))
    for model in ("mlp", "lenet"):
        for name, batching in {model: {}, f"{model}-batched": {"max_batch_size": 64, "max_batch_time": 0.001}}.items():
            (folder / name).mkdir()
            shutil.copy(HERE / "peer_mlserver.py", folder / name)
            described = {"name": name, "implementation": "peer_mlserver.Onnx", "parameters": {"uri": f"{model}.onnx"}}
            (folder / name / "model-settings.json").write_text(json.dumps({**described, **batching}))
    return [programs / "mlserver", "start", folder]


def _triton(programs, folder, port):
    """The package's own tritonserver, run directly: PyTriton's proxy in front of the model would slow it fourfold."""
    [triton] = programs.parent.glob("lib/*/site-packages/pytriton/tritonserver")
    stub = triton / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub"
    shutil.copy(stub, triton / "backends/python")
    for model in ("mlp", "lenet"):
        for name, batching in {model: "", f"{model}-batched": "dynamic_batching {}"}.items():
            (version := folder / "triton" / name / "1").mkdir(parents=True)
            shutil.copy(HERE / "peer_triton.py", version / "model.py")
            shutil.copy(folder / f"{model}.onnx", version / "model.onnx")
            (version.parent / "config.pbtxt").write_text(
                f'backend: "python" max_batch_size: 64 {batching} instance_group [{{kind: KIND_CPU}}] '
                f'input [{{name: "x" data_type: TYPE_FP32 dims: {list(SHAPES[model])}}}] '
                'output [{name: "y" data_type: TYPE_FP32 dims: [10]}]'
            )
    # The backend embeds Python, and must find this interpreter's library and the environment's packages.
    embedded = [f"LD_LIBRARY_PATH={sysconfig.get_config_var('LIBDIR')}:{triton}/lib", f"PYTHONPATH={triton.parents[1]}"]
    ports = [f"--grpc-port={port}", f"--metrics-port={free_port()}", "--allow-http=false"]
    addresses = ["--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
    places = [f"--model-repository={folder}/triton", f"--backend-directory={triton}/backends"]
    return [
        "env",
        *embedded,
        f"PATH={programs}:{os.environ['PATH']}",
        triton / "bin/tritonserver",
        *places,
        *ports,
        *addresses,
    ]


@contextmanager
def running(environments, peer, folder):
    """Gives the gRPC address. Each model is served twice, as NAME and NAME-batched."""
    port = free_port()
    command = {"mlserver": _mlserver, "triton": _triton}[peer](environments / peer / "bin", folder, port)
    with (folder / f"{peer}.log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)

    def answers():
        assert process.poll() is None, (folder / f"{peer}.log").read_text()
        with suppress(grpc.RpcError):
            names = [(name + suffix, name) for name in ("mlp", "lenet") for suffix in ("", "-batched")]
            return all(call(f"127.0.0.1:{port}", INFER, infer_request(name, inputs(model, 1))) for name, model in names)

    try:
        until(answers, 120)
        yield f"127.0.0.1:{port}"
    finally:
        for member in [*process.children(recursive=True), process] if process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()
