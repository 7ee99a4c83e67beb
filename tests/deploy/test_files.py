"""Each deployment file, and the metrics, before the tool that can check it."""

import json
import re
import shutil
import sys

from harness import COMMAND, EXTENT, ROOT, Weights, wait_until

from .site import TOOLS

DEPLOY = ROOT / "scripts/deploy"
PYTHON_TOOLS = {"preload": False, "env": {"PYTHONPATH": TOOLS / "python"}}


def assert_starts(host, words):
    """The command takes these arguments: it gets as far as a --help that follows them."""
    host.cli(*words[: words.index("--") if "--" in words else None], "--help")


def test_the_systemd_unit_and_the_drop_in(host):
    unit = (DEPLOY / "weightpool.service").read_text()
    (host.root / "weightpool.service").write_text(unit.replace("/usr/bin/weightpool", str(COMMAND)))
    (host.root / "server.service").write_text("[Service]\nExecStart=/bin/true\n")
    (host.root / "server.service.d").mkdir()
    shutil.copy(DEPLOY / "server-drop-in.conf", host.root / "server.service.d")
    verify = ["systemd-analyze", "verify", "--man=no", "./weightpool.service", "./server.service"]
    process = host.run(*verify, preload=False)
    assert not re.search("weightpool|server", process.stdout + process.stderr)
    with (host.root / "server.service.d/server-drop-in.conf").open("a") as drop_in:
        drop_in.write("Mistyped=1\n")
    assert "Mistyped" in host.run(*verify, check=False, preload=False).stderr


def test_the_dockerfile(host):
    host.run(TOOLS / "python/bin/hadolint", DEPLOY / "Dockerfile", **PYTHON_TOOLS)


def test_the_compose_file(host):
    compose = [TOOLS / "conda/bin/docker-compose", "--file", DEPLOY / "compose.yaml"]
    config = host.run(*compose, "config", "--format", "json", preload=False)
    services = json.loads(config.stdout)["services"]
    keeper, server = services["keeper"], services["server"]
    assert keeper["volumes"][0] in server["volumes"]
    assert server["environment"]["WEIGHTPOOL_KEEPER"] == "external"
    assert keeper["command"][-1] in server["group_add"]
    assert_starts(host, keeper["command"])
    assert_starts(host, keeper["healthcheck"]["test"][2:])
    assert_starts(host, services["install"]["command"])
    assert_starts(host, server["entrypoint"][1:])


def test_the_kubernetes_manifests(host):
    path = DEPLOY / "kubernetes.yaml"
    checked = host.run(TOOLS / "python/bin/kubernetes-validate", "--strict", path, **PYTHON_TOOLS)
    assert (checked.stdout + checked.stderr).count("passed for resource") == 2
    to_json = "import json,sys,yaml; print(json.dumps([*yaml.safe_load_all(open(sys.argv[1]))]))"
    documents = json.loads(host.run(sys.executable, "-c", to_json, path, **PYTHON_TOOLS).stdout)
    assert [document["kind"] for document in documents] == ["DaemonSet", "Deployment"]
    keeper, server = (document["spec"]["template"]["spec"] for document in documents)
    assert keeper["volumes"][0] in server["volumes"]
    arguments = keeper["containers"][0]["args"]
    assert int(arguments[-1]) in server["securityContext"]["supplementalGroups"]
    assert_starts(host, arguments)
    assert_starts(host, server["initContainers"][0]["args"])


def test_the_metrics_pass_promtool_with_odd_labels_and_equal_pids(host):
    def samples():
        script = '"$0" status --prometheus | tee metrics | "$1" check metrics'
        host.run("sh", "-c", script, COMMAND, TOOLS / "prometheus/usr/bin/promtool", preload=False)
        lines = (host.root / "metrics").read_text().splitlines()
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        assert len(dict(pairs)) == len(pairs), "two series have the same labels"
        return dict(pairs)

    def values(name):
        return [int(value) for series, value in samples().items() if series.startswith(name)]

    assert samples() == {"weightpool_keeper_up": "0"}
    host.start_keeper()
    prefix = host.require_namespaces("--pid", "--fork", "--kill-child")
    for _ in range(2):
        host.replica(Weights(EXTENT), model='a"b\\n\n\x1b}', prefix=prefix).allocate(EXTENT)
    wait_until(lambda: values("weightpool_process_unshared_bytes") == [EXTENT] * 2, "the ledger")
    assert values("weightpool_process_shared_bytes") == [EXTENT] * 2
    assert values("weightpool_pool_saved_bytes") == [EXTENT]
