"""The Helm chart, before Helm and the schema of Kubernetes. test_containers.py runs its pods."""

import json
import sys

import pytest

from .site import DEPLOY, PYTHON_TOOLS, TOOLS, VERSION, release_file

EXAMPLE = ["--values", DEPLOY / "llama-values.yaml"]


def helm(host, *arguments, **options):
    command = [TOOLS / "conda/bin/helm", *arguments]
    return host.run(*command, preload=False, env={"HOME": host.root}, **options)


def render(host, *options):
    """The objects by kind, once the schema has passed them."""
    chart, path = release_file(".tgz"), host.root / "objects.yaml"
    helm(host, "lint", "--strict", chart, *options)
    path.write_text(helm(host, "template", "pool", chart, *options).stdout)
    checked = host.run(TOOLS / "python/bin/kubernetes-validate", "--strict", path, **PYTHON_TOOLS)
    to_json = "import json,sys,yaml; print(json.dumps([*yaml.safe_load_all(open(sys.argv[1]))]))"
    objects = json.loads(host.run(sys.executable, "-c", to_json, path, **PYTHON_TOOLS).stdout)
    assert (checked.stdout + checked.stderr).count("passed for resource") == len(objects)
    return {item["kind"]: item for item in objects}


def pod(workload):
    return workload["spec"]["template"]["spec"]


def test_the_default_is_a_keeper_of_this_version_that_serves_no_port(host):
    (daemons,) = render(host).values()
    (keeper,) = pod(daemons)["containers"]
    assert keeper["image"] == f"weightpool:{VERSION}" and "ports" not in keeper


def test_values_reach_the_pods_as_they_are_written(host):
    odd = ["no", "1e3", 'a: "b"\n# c\'', "{{ .Values }}", "caf\u00e9"]
    server = {"command": odd, "env": {"ODD": odd[2], "WEIGHTPOOL_KEEPER": "auto"}, "replicas": 0}
    values = {"group": 1000000000, "metrics": {"enabled": True}, "servers": {"llama": server}}
    values["keeper"] = {"args": ["--max-idle", "40GiB"]}
    (host.root / "values.json").write_text(json.dumps(values))
    objects = render(host, *EXAMPLE, "--values", "values.json")

    assert set(objects) == {"DaemonSet", "Deployment", "Service"}
    keeper, metrics = pod(objects["DaemonSet"])["containers"]
    assert keeper["args"] == ["keep", "--group", "1000000000", "--max-idle", "40GiB"]
    assert metrics["args"] == ["metrics", "--listen", "0.0.0.0:9478"]
    assert objects["Deployment"]["spec"]["replicas"] == 0
    servers = pod(objects["Deployment"])
    assert servers["securityContext"]["supplementalGroups"] == [1000000000]
    (container,) = servers["containers"]
    assert container["command"][3:] == odd
    assert server["env"].items() <= {v["name"]: v["value"] for v in container["env"]}.items()


@pytest.mark.parametrize(
    ("value", "named"),
    [("grup=1", "grup"), ("servers.chat.image=a", "command"), ("directory=pool", "directory")],
)
def test_a_wrong_value_is_named(host, value, named):
    process = helm(host, "template", release_file(".tgz"), "--set", value, check=False)
    assert process.returncode and named in process.stderr
