"""The deployment files, before the tools that will read them."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from netkiln_core.system.settings import Settings
from tests.support.cluster import ROOT, kubernetes_api, rendered, run
from tests.support.processes import program
from tests.support.samples import digits


def definition(one):
    """Stands in for KEDA's or the Gateway API's own, and takes any fields."""
    (group, version), plural = one["apiVersion"].split("/"), re.sub("y$", "ie", one["kind"].lower()) + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": one["kind"], "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def pod_of(one):
    spec = one["spec"]["template"]["spec"]
    claims = [{"name": "data", "emptyDir": {}}] if "volumeClaimTemplates" in one["spec"] else spec.get("volumes")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": one["metadata"], "spec": {**spec, "volumes": claims}}


def test_an_api_server_accepts_every_overlay_under_the_restricted_level(tmp_path):
    def apply(documents, *options):
        return run(
            "kubectl",
            *access,
            "apply",
            "--warnings-as-errors",
            "-f",
            "-",
            *options,
            input=yaml.safe_dump_all(documents),
        )

    overlays = {folder.name: rendered(tmp_path, folder.name) for folder in (ROOT / "k8s/overlays").iterdir()}
    with kubernetes_api(tmp_path) as access:
        apply(definition(one) for one in overlays["production"] if re.match("keda|gateway", one["apiVersion"]))
        run("kubectl", *access, "wait", "--for=condition=established", "crd", "--all")
        for documents in overlays.values():
            apply(documents)
            pods = [pod_of(one) for one in documents if one["kind"] in ("Deployment", "StatefulSet")]
            assert apply(pods, "--dry-run=server").count("created") == len(pods) >= 2
        pods[0]["spec"]["securityContext"]["runAsNonRoot"] = False
        with pytest.raises(AssertionError, match="violates PodSecurity"):
            apply(pods[:1], "--dry-run=server")


def test_compose_has_no_default_secret(tmp_path):
    files = [f"--file={ROOT}/docker-compose{kind}.yml" for kind in ("", ".gpu")]
    assert (
        "make .env"
        in subprocess.run(
            [program("docker-compose"), files[0], "--env-file=/dev/null", "config"], capture_output=True, text=True
        ).stderr
    )
    run("make", "-f", ROOT / "Makefile", ".env", cwd=tmp_path)
    services = yaml.safe_load(run("docker-compose", *files, f"--env-file={tmp_path}/.env", "config"))["services"]
    assert all("healthcheck" in one for one in services.values())
    stages = re.findall(r"AS (\S+)", (ROOT / "Dockerfile").read_text())
    assert services["worker"]["build"]["target"] in stages and services["service"]["build"]["target"] in stages
    Settings(
        **{name.removeprefix("NETKILN_").lower(): value for name, value in services["service"]["environment"].items()}
    )


def test_hadolint_passes(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert run("hadolint", ROOT / "Dockerfile") == ""


def test_the_rules_are_valid_and_each_metric_that_is_named_exists(express):
    run("promtool", "check", "rules", ROOT / "k8s/monitoring/alerts.yaml")
    with express.client() as kiln:
        kiln.predict("digits", digits()[0][:2])
    text = urllib.request.urlopen(f"http://{express.http_address}/metrics").read().decode()
    named = {
        name for file in (ROOT / "k8s/monitoring").iterdir() for name in re.findall(r"netkiln_\w+", file.read_text())
    }
    assert len(named) > 8 and named <= set(re.findall(r"(?m)^\w+", text))
    counts = [
        re.search(rf'netkiln_{name}\{{device="\w+",model="digits",version="1"\}} (\S+)', text)[1]
        for name in ("predictions_total", "request_seconds_count", "queue_seconds_count")
    ]
    assert len(set(counts)) == 1
