"""--help, --version, the man page and bash completion agree with the command."""

import re
import shlex

import pytest
from harness import COMMAND, ROOT

MAN_PAGE = ROOT / "docs/weightpool.1"
COMPLETION = ROOT / "scripts/packaging/weightpool.bash"
COMMANDS = "run status metrics wait commit evict sleep wake keep gpus plan report doctor install"
COMMANDS = COMMANDS.split()


def options_of(host, command):
    return re.findall(r"^  (--[a-z-]+)", host.cli(command, "--help").stdout, re.MULTILINE)


def test_the_overview_lists_every_command(host):
    assert re.findall(r"^  (?!weightpool)(\w+) ", host.cli("--help").stdout, re.M) == COMMANDS
    assert re.fullmatch(r"weightpool \d+\.\d+\.\d+\n", host.cli("--version").stdout)
    assert host.cli(check=False).returncode == 2
    unknown = host.cli("stauts", check=False)
    assert unknown.returncode == 2 and "stauts" in unknown.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_a_manual_and_refuses_unknown_options(host, command):
    text = host.cli(command, "--help").stdout
    assert f"weightpool {command}" in text.split("Examples:")[1]
    assert host.cli("help", command).stdout == text
    assert host.cli(command, "--nonsense", check=False).returncode == 2
    page = MAN_PAGE.read_text()
    assert f".It Ic {command}" in page
    assert [name for name in options_of(host, command) if f"Fl {name[1:]}" not in page] == []
    assert not host.directory.exists()


def test_every_setting_is_an_option_of_run(host):
    variables = set(re.findall(r'"WEIGHTPOOL_(\w+)"', (ROOT / "shim/settings.c").read_text()))
    flags = {"--" + name.lower().replace("_", "-") for name in variables}
    assert flags == set(options_of(host, "run")) - {"--help"}


def test_the_man_page_is_well_formed(host):
    assert host.run("mandoc", "-Tlint", "-Wwarning", MAN_PAGE, preload=False).stdout == ""


def test_output_that_cannot_be_written_is_a_failure(host):
    process = host.cli("status", prefix=["sh", "-c", '"$@" >/dev/full', "sh"], check=False)
    assert process.returncode == 1 and "No space" in process.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["ev"], ["evict"]),
        (["status", "--p"], ["--prometheus"]),
        (["plan", "--j"], ["--json"]),
        (["run", "--mode", "t"], ["trace"]),
        (["run", "--mode", "=", "w"], ["write"]),
        (["run", "--strict", "--linger", "5m", "--", "mando"], ["mandoc"]),
        (["run", "--log", "=", "warn", "mando"], ["mandoc"]),
        (["run", "cat", "my"], ["my $(trace).jsonl"]),
        (["report", "my"], ["my $(trace).jsonl"]),
    ],
    ids=" ".join,
)
def test_completion(host, typed, offered):
    (host.root / "my $(trace).jsonl").touch()
    script = f"""source "$0"; COMP_WORDS=({shlex.join([str(COMMAND), *typed])})
        COMP_CWORD={len(typed)}; _weightpool; printf '%s\\n' "${{COMPREPLY[@]}}" """
    lines = host.run("bash", "-c", script, COMPLETION, preload=False).stdout.splitlines()
    assert set(lines) - {"mandocd"} == set(offered)
