"""The deployment files, rendered, and the servers that they are tried against."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tests.support.processes import Daemon, free_port, program

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run([program(command[0]), *map(str, command[1:])], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rendered(folder, overlay):
    """As the manual has an operator do it."""
    if not (folder / "k8s").exists():
        shutil.copytree(ROOT / "k8s", folder / "k8s", ignore=shutil.ignore_patterns("secrets"))
        for one in ("try", "production"):
            run("bash", folder / "k8s/make-secrets", folder / "k8s/overlays" / one)
    return list(yaml.safe_load_all(run("kubectl", "kustomize", folder / "k8s/overlays" / overlay)))


def answers(url, *options):
    return [program("curl"), "-s", "-o", "/dev/null", *options, url]


def aws_variables(user="netkiln"):
    """Credentials for `s3_server` and its clients. They look nowhere else for any, and try each request once."""
    return {
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": f"secret-of-{user}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }


@contextmanager
def s3_server(env, *flags):
    """SeaweedFS, which takes its credentials from the AWS_* variables in `env`.

    Gives its S3 gateway, which has the `flags`. That is a process of its own, so it can be killed and started again.
    """
    ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")}
    filer = f"127.0.0.1:{ports['filer.port']}"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def start(command, options, url):
            arguments = [f"-{name}={value}" for name, value in {"ip.bind": "127.0.0.1", **options}.items()]
            daemon = Daemon([program("weed"), *command, *arguments], answers(url), url, env=env, cwd=folder).start()
            stack.callback(kill, daemon)
            return daemon

        storage = {
            "dir": folder,
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.raftHashicorp": "true",
            "volume.max": 100,
            "volume.preStopSeconds": 0,
            **ports,
        }
        start(["server", "-filer"], storage, f"http://{filer}")
        gateway = {
            "filer": f"{filer}.{ports['filer.port.grpc']}",
            "port": free_port(),
            "port.grpc": free_port(),
            "port.iceberg": 0,
        }
        yield start(["s3", *flags], gateway, f"http://127.0.0.1:{gateway['port']}")


def kill(daemon):
    daemon.process.kill()
    daemon.process.wait()


@contextmanager
def kubernetes_api(folder):
    """Gives kubectl's options for an API server that has no nodes."""
    store, peers, api = (f"127.0.0.1:{free_port()}" for _ in range(3))
    run("openssl", "genrsa", "-out", key := folder / "accounts.key")
    (tokens := folder / "tokens.csv").write_text("token,admin,1,system:masters\n")
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http://{peers}"]
    etcd += [f"--{kind}-client-urls=http://{store}" for kind in ("listen", "advertise")]
    options = {
        "etcd-servers": f"http://{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": api.partition(":")[2],
        "cert-dir": folder,
        "token-auth-file": tokens,
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/16",
        "disable-admission-plugins": "ServiceAccount",  # Only a controller would make the default account.
    }
    command = [program("kube-apiserver"), *(f"--{name}={value}" for name, value in options.items())]
    ready = answers(f"https://{api}/readyz", "-kf", "-H", "Authorization: Bearer token")
    with Daemon(etcd, answers(f"http://{store}/health", "-f"), store):
        server = Daemon(command, ready, api).start()
        try:
            yield [
                f"--server=https://{api}",
                "--token=token",
                "--insecure-skip-tls-verify",
                f"--cache-dir={folder}/cache",
                "--kubeconfig=/dev/null",
            ]
        finally:
            kill(server)
