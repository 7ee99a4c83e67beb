"""The deployment files under podman and systemd, by the commands of docs/deployment.md."""

import json
import re
import shutil
import subprocess

import pytest
from harness import BUILD, wait_until

from . import manual
from .node import SERVER_IMAGE, Node, provide_base_archive, skip_unless_containers_run
from .site import VERSION, WEIGHTS

pytestmark = pytest.mark.timeout(600)  # the first one also makes the images

MODELS = ["--volume", "/srv/models:/models:ro"]
POOL = ["--volume", "pool:/run/weightpool"]


@pytest.fixture(scope="module")
def booted(request, tmp_path_factory):
    if request.config.getoption("--real-gpu"):
        pytest.skip("containers: they get the simulated driver")
    skip_unless_containers_run()
    provide_base_archive()
    node = Node(tmp_path_factory.mktemp("node"))
    request.addfinalizer(node.close)
    node.build_images()
    program = "LD_LIBRARY_PATH=build/sim build/tests/demo-replica"
    node.shell(f"mkdir -p /srv/models && {program} generate /srv/models/model.gguf 1")
    node.answer = node.shell(f"echo question | {program} serve-on-cpu /srv/models/model.gguf")
    return node


@pytest.fixture
def node(booted):
    """With no container, no pool and an empty GPU, which every user may use."""
    booted.shell(
        "mkdir /run/gpu/card; CUSIM_DIR=/run/gpu/card build/sim/cusim-stat;"
        " chmod -R 777 /run/gpu/card"
    )
    yield booted
    print(booted.shell("podman ps --all; podman ps -aq | xargs -rn 1 podman logs --names 2>&1"))
    booted.shell(
        "podman pod rm --all --force --time 0; podman rm --all --force --time 0;"
        " podman volume rm --all --force; rm -rf /run/gpu/card /run/weightpool"
    )


def wait_output(node, container, text):
    def said():
        logs = node.run("podman", "logs", container)
        return text in logs.stdout + logs.stderr

    wait_until(said, f"{container} to say {text!r}")


class Pool:
    """The pool, as the `weightpool` at the end of this command sees it."""

    def __init__(self, node, *command):
        self.node, self.command = node, command

    def status(self):
        return json.loads(self.node.run(*self.command, "status", "--json").stdout)

    def wait(self, **fields):
        wait_until(
            lambda: any(fields.items() <= gpu.items() for gpu in self.status()["gpus"]),
            lambda: f"the pool to have {fields}: {self.status()}",
        )

    def uploads(self, count):
        """What that many servers uploaded, once they are ready and hold one copy."""

        def ready():
            rows = self.status()["processes"]
            return [row["state"] for row in rows] == ["ready"] * count and rows

        self.wait(pool_bytes=WEIGHTS, saved_bytes=(count - 1) * WEIGHTS, idle_bytes=0)
        rows = wait_until(ready, lambda: f"{count} servers to be ready: {self.status()}")
        assert [row["trouble"] for row in rows] == [None] * count
        return sorted(row["gpus"][0]["uploaded_bytes"] / WEIGHTS for row in rows)


def build_own_image(node):
    dockerfile = f"FROM {SERVER_IMAGE}\n{manual.block('Your own image')}"
    node.podman("build", "--tag", "own", "--file", "-", "/run/home", input=dockerfile)


def test_the_entrypoint_is_pid_1_and_passes_on_signals_and_exit_statuses(node):
    build_own_image(node)

    def run(*command):
        return node.run("podman", "run", "--rm", "own", *command, check=False)

    process = run("--linger", "1h", "sh", "-c", 'echo $$ $WEIGHTPOOL_LINGER "$0"; exit 7', "a  b")
    assert (process.returncode, process.stdout) == (7, "1 1h a  b\n")
    assert run("grep", "-q", "libweightpool.so", "/proc/1/maps").returncode == 0
    assert run("/etc/passwd").returncode == 126
    process = run()
    assert process.returncode == 127 and "cannot run python" in process.stderr

    script = "trap 'echo reloaded' HUP; trap 'exit 42' TERM; echo up; while :; do sleep 0.1; done"
    server = node.podman("run", "--detach", "own", "sh", "-c", script)
    wait_output(node, server, "up")
    node.podman("kill", "--signal", "HUP", server)
    wait_output(node, server, "reloaded")
    node.podman("stop", server)
    assert node.podman("wait", server) == "42"


def test_a_keeper_that_would_die_with_its_container_is_warned_of(node):
    build_own_image(node)
    command = ["/app/llama-server", "-m", "/models/model.gguf"]
    server = node.podman("run", "--detach", *MODELS, "own", *command)
    wait_output(node, server, "keeper that will die")
    wait_output(node, server, node.answer)


def test_two_users_share_through_a_keeper_and_a_restart_uploads_nothing(node):
    build_own_image(node)
    keeper = node.podman("run", "-d", "--read-only", *POOL, "weightpool", "keep", "--group", 2000)
    wait_output(node, keeper, "ready")
    assert node.podman("exec", keeper, "weightpool", "--version") == f"weightpool {VERSION}"
    pool = Pool(node, "podman", "exec", keeper, "weightpool")

    def serve(user, *options):
        options += ("--detach", "--read-only", "--user", f"{user}:{user}", *POOL, *MODELS)
        command = ["--keeper", "external", "/app/llama-server", "-m", "/models/model.gguf"]
        server = node.podman("run", *options, "own", *command)
        wait_output(node, server, node.answer)
        return server

    first = serve(1001, "--group-add", 2000)
    node.podman("exec", keeper, "weightpool", "wait")
    second = serve(1002, "--group-add", 2000)
    replica, loader = pool.uploads(2)
    assert replica < 0.01 and loader > 0.99
    assert [row["pid"] for row in pool.status()["processes"]] == [1, 1]

    # With both gone, only the keeper's container can be holding the weights.
    node.podman("rm", "--force", "--time", 0, first, second)
    pool.wait(idle_bytes=WEIGHTS)
    serve(1002, "--group-add", 2000)
    assert pool.uploads(1)[0] < 0.01

    wait_output(node, serve(1003), "private")  # outside the group
    node.podman("stop", keeper)
    assert node.podman("wait", keeper) == "0"


def test_one_cdi_device_makes_any_image_share(node, request):
    node.shell("dpkg --install build/dist/weightpool_*.deb")
    # What the unit does.
    node.shell("install -d -o weightpool -g weightpool -m 2770 /run/weightpool")
    as_keeper = "setpriv --reuid weightpool --regid weightpool --clear-groups"
    request.addfinalizer(node.start(f"{as_keeper} weightpool keep --group weightpool"))
    wait_until(lambda: Pool(node, "weightpool").status()["keeper"]["running"], "the keeper")

    script = manual.script("Any image, with one device")
    for commands in (script, script.replace("--detach", "--detach --user 1001")):
        server = node.shell(commands).strip()
        wait_output(node, server, node.answer)
        node.run("weightpool", "wait")
    assert (
        Pool(node, "podman", "exec", server, "/opt/weightpool/bin/weightpool").uploads(2)[0] < 0.01
    )


def test_the_charts_objects_share_under_kube_play(node):
    render = manual.script("Kubernetes").replace("helm install", "helm template").strip()
    objects = node.shell(f"{render} --set metrics.enabled=true,metrics.address=127.0.0.1")
    node.podman("tag", "weightpool", "registry.example.com/weightpool:latest")
    # This podman has no DaemonSet. On one node, that is a Deployment of one pod.
    objects = objects.replace("kind: DaemonSet", "kind: Deployment")
    # It would restart the init container too, without end.
    objects = objects.replace("      containers:", "      restartPolicy: Never\n      containers:")
    # It would publish each port, which takes a network.
    objects = re.sub(r" *ports:\n.*containerPort.*\n", "", objects)
    node.podman("kube", "play", "--network", "none", "-", input=objects)

    def containers(name):
        return node.podman("ps", "--quiet", "--filter", f"name=-{name}$").split()

    (keeper,), (metrics,), servers = map(containers, ["keeper", "metrics", "server"])
    assert len(servers) == 2
    for server in servers:
        wait_output(node, server, node.answer)
    pool = Pool(node, "podman", "exec", keeper, "weightpool")
    pool.wait(pool_bytes=WEIGHTS, saved_bytes=WEIGHTS)
    assert node.podman("exec", servers[0], "id", "-G") == "1000 2000"
    assert re.search(rf"weightpool_pool_saved_bytes\S* {WEIGHTS}\n", scrape(node, metrics))
    probe = re.search(r'readinessProbe:\s+exec:\s+command: \[sh, -c, "(.*)"\]', objects)[1]
    node.podman("exec", keeper, "sh", "-c", probe)

    node.podman("kill", *servers)
    pool.wait(idle_bytes=WEIGHTS)
    node.podman("start", servers[0])
    assert pool.uploads(1)[0] < 0.01
    node.podman("stop", metrics)
    assert node.podman("wait", metrics) == "0"


def scrape(node, container):
    request = (
        r"exec 3<>/dev/tcp/127.0.0.1/9478; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    )
    return node.podman("exec", container, "bash", "-c", request)


LLAMA_UNIT = """
[Service]
ExecStart=/app/llama-server -m /models/model.gguf
User=www-data
StandardOutput=append:/run/answers
StandardError=journal
"""


def test_the_systemd_units_keep_the_weights_while_a_service_restarts(node, request):
    # The units' sandboxes mount things, as they may on a real machine.
    options = ["--systemd=always", "--cap-add=SYS_ADMIN", "--entrypoint=/lib/systemd/systemd"]
    options += [*MODELS, "--volume", f"{BUILD}/dist:/build/dist:ro"]
    driver = ["systemd.setenv=CUSIM_DIR=/dev/gpu/card", "systemd.setenv=LD_LIBRARY_PATH=/dev/gpu"]
    machine = node.podman("run", "--detach", *options, SERVER_IMAGE, *driver)

    def shell(script, **options):
        commands = f'sudo() {{ "$@"; }}\n{script}'
        return node.podman("exec", "--interactive", machine, "sh", "-ec", commands, **options)

    request.addfinalizer(lambda: print(shell("journalctl --unit 'weightpool*' --unit llama")))

    def answered(times):
        wait_until(lambda: shell("cat /run/answers") == (node.answer * times).strip(), "an answer")

    shell("cat >/etc/systemd/system/llama.service", input=LLAMA_UNIT)
    wait_until(lambda: shell("systemctl is-system-running", check=False) == "running", "systemd")
    shell(manual.script("systemd"))
    pool = Pool(node, "podman", "exec", machine, "weightpool")
    answered(1)
    assert pool.uploads(1)[0] > 0.99
    keeper = shell("systemctl show --value --property MainPID weightpool")
    assert pool.status()["keeper"]["pid"] == int(keeper)
    assert shell(f"stat -c %U /proc/{keeper}") == "weightpool"

    shell("systemctl restart llama")
    answered(2)
    assert pool.uploads(1)[0] < 0.01
    assert re.search(rf"weightpool_pool_bytes\S* {WEIGHTS}\n", scrape(node, machine))
    shell("systemctl stop weightpool weightpool-metrics; systemctl is-active llama")
    assert shell("systemctl --failed --no-legend") == ""


@pytest.mark.extra
def test_compose(node, request):
    request.addfinalizer(node.start("podman system service --time 0 unix:///run/podman.sock"))
    wait_until((node.root / "run/podman.sock").exists, "podman's service")
    deploy = node.root / "run/checkout/scripts/deploy"
    (deploy / "models").mkdir()
    shutil.copy(node.root / "srv/models/model.gguf", deploy / "models")
    offline = "services: {server: {network_mode: none, ports: !reset []}}"
    (deploy / "offline.yaml").write_text(offline)
    script = manual.script("Compose").replace(" up ", " -f scripts/deploy/offline.yaml up ")

    with subprocess.Popen(node.command("sh", "-ec", script)) as up:
        # Without systemd, podman runs a health check only when it is told to.
        def is_up():
            node.podman("healthcheck", "run", "deploy-keeper-1", check=False)
            return up.poll() is not None

        try:
            wait_until(is_up, "compose")
        finally:
            up.kill()
    assert up.returncode == 0
    for replica in (1, 2):
        wait_output(node, f"deploy-server-{replica}", node.answer)
    assert Pool(node, "podman", "exec", "deploy-keeper-1", "weightpool").uploads(2)[0] < 0.01
