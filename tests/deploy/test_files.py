"""Each deployment file, and the metrics, before the tool that can check it."""

import json
import re
import shutil

from harness import COMMAND, EXTENT, Weights, wait_until

from .site import DEPLOY, PYTHON_TOOLS, TOOLS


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
    assert_starts(host, services["install"]["command"])
    assert_starts(host, server["entrypoint"][1:])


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

    empty = samples()
    assert empty["weightpool_keeper_up"] == "0" and not any("model=" in name for name in empty)
    host.start_keeper()
    prefix = host.require_namespaces("--pid", "--fork", "--kill-child")
    for _ in range(2):
        host.replica(Weights(EXTENT), model='a"b\\n\n\x1b}', prefix=prefix).allocate(EXTENT)
    wait_until(lambda: values("weightpool_process_unshared_bytes") == [EXTENT] * 2, "the ledger")
    assert values("weightpool_process_shared_bytes") == [EXTENT] * 2
    assert values("weightpool_pool_saved_bytes") == [EXTENT]
