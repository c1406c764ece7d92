"""The manifests' own commands and settings, as local processes on PostgreSQL, Redis and S3, with keys and TLS."""

import base64
import os
import ssl
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pyarrow as pa
import pytest
import s3fs
from pyarrow import parquet

import netkiln
from tests.support.checks import refused
from tests.support.cluster import rendered, run, s3_server
from tests.support.processes import COMMAND, Server
from tests.support.samples import QUICK, digits, saved

X, Y, _, _ = digits()


@pytest.mark.timeout(240)
def test_a_rolling_restart_under_load_fails_no_request_and_loses_no_job(tmp_path, postgresql_url, redis):
    documents = rendered(tmp_path, "try")
    secrets = {
        one["metadata"]["name"]: {key: base64.b64decode(value).decode() for key, value in one["data"].items()}
        for one in documents
        if one["kind"] == "Secret"
    }
    pods = {
        one["metadata"]["name"]: one["spec"]["template"]["spec"] for one in documents if one["kind"] == "Deployment"
    }
    tls = tmp_path / "k8s/overlays/try/secrets"

    def variables(container):
        """Only addresses and folders differ from a pod's."""
        found = {key: value for one in container["envFrom"] for key, value in secrets[one["secretRef"]["name"]].items()}
        found |= {one["name"]: one["value"].replace("/etc/netkiln", str(tls)) for one in container.get("env", ())}
        return found | local | {"NETKILN_HOST": "127.0.0.1", "NETKILN_ALLOWED_ROOTS": "s3://netkiln/shared"}

    def pod(name, number):
        [container], home = pods[name]["containers"], tmp_path / f"{name}-{number}"
        home.mkdir()
        for first in pods[name].get("initContainers", ()):
            run(*COMMAND, *first["command"][1:], env={**os.environ, **variables(first), "NETKILN_HOME": str(home)})
        server = Server(home, container["command"][1], variables=variables(container))
        return stack.enter_context(server)

    with ExitStack() as stack:
        local = {"NETKILN_DATABASE_URL": postgresql_url, "NETKILN_BROKER_URL": redis.url}
        own = variables(pods["netkiln-service"]["containers"][0])
        local["AWS_ENDPOINT_URL"] = stack.enter_context(s3_server(own)).url
        services = [pod("netkiln-service", number) for number in range(2)]
        workers = [pod("netkiln-worker", number) for number in range(2)]

        def client(*servers):
            addresses = ",".join(server.address for server in servers)
            return stack.enter_context(netkiln.Client(addresses, tls / "tls.crt", api_key=own["NETKILN_BOOTSTRAP_KEY"]))

        one, other, both = client(services[0]), client(services[1]), client(*services)
        expected = one.train(X, labels=Y, name="m", spec=QUICK).wait().predict(X[:2])
        assert other.predict("m", X[:2]) == expected and list(services[1].home.glob("cache/models/*model.onnx"))
        probe = pods["netkiln-service"]["containers"][0]["readinessProbe"]["httpGet"]
        urllib.request.urlopen(
            f"https://{services[0].http_address}{probe['path']}", context=ssl._create_unverified_context()
        )
        run(
            *pods["netkiln-worker"]["containers"][0]["livenessProbe"]["exec"]["command"],
            env={**os.environ, "NETKILN_HOME": str(workers[0].home)},
        )

        files = s3fs.S3FileSystem(
            key=own["AWS_ACCESS_KEY_ID"], secret=own["AWS_SECRET_ACCESS_KEY"], endpoint_url=local["AWS_ENDPOINT_URL"]
        )
        for number in range(2):
            files.pipe(
                f"netkiln/shared/in/{number}.parquet",
                saved(lambda file: parquet.write_table(pa.table({"image": list(X.reshape(-1, 64))}), file)),
            )
        with refused("URI_NOT_ALLOWED"):
            both.batch("m", "s3://netkiln/artifacts/*", output="s3://netkiln/shared/out.csv")
        jobs = [both.train(X, labels=Y, name=f"long-{n}", network="mlp", epochs=40) for n in range(2)]
        jobs.append(
            both.batch(
                "m", "s3://netkiln/shared/in/*.parquet", output="s3://netkiln/shared/out.jsonl", shard_rows=len(X)
            )
        )
        scaler = next(one for one in rendered(tmp_path, "production") if one["kind"] == "ScaledObject")
        with psycopg.connect(postgresql_url) as connection:
            assert connection.execute(scaler["spec"]["triggers"][0]["metadata"]["query"]).fetchone() == (3,)

        def load():
            calls = 0
            while not done.wait(0.005):
                assert both.predict("m", X[:2]) == expected
                calls += 1
            return calls

        done = threading.Event()
        with ThreadPoolExecutor(2) as pool:
            loads = [pool.submit(load) for _ in range(2)]
            try:
                for server in (workers[0], services[0], workers[1], services[1]):
                    assert server.stop() == 0
                    server.start()
                results = [job.finish() for job in jobs]
            finally:
                done.set()
        assert min(one.result() for one in loads) > 100 and [one.version for one in results] == [1, 1, 1]
        assert files.cat("netkiln/shared/out.jsonl").count(b"\n") == 2 * len(X)
        logs = "".join(server.log.read_text() for server in services + workers)
        assert not any(own[name] in logs for name in ("NETKILN_BOOTSTRAP_KEY", "AWS_SECRET_ACCESS_KEY"))
