"""The code blocks of the manual, so that tests run them as they are written."""

import re
import socket
import textwrap

from harness import COMMAND, ROOT


def blocks(heading, page="engines"):
    """Those under that heading, up to the next of any level."""
    text = (ROOT / f"docs/{page}.md").read_text()
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", text, re.M | re.S)
    found = re.findall(r"^\n((?: {4}.*\n+)+)", section, re.M)
    return [textwrap.dedent(block).strip() + "\n" for block in found]


def commands(block):
    return [line.removesuffix(" &") for line in block.replace("\\\n", "").splitlines()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(host, kind, command, engine, more="", env=None, **options):
    """Runs a command in the host's folder, with its port changed to a free `address`.

    `engine` is the program that it names, and `more` is added to its end.
    """
    port = free_port()
    command = re.sub(r"(--port |127\.0\.0\.1:)\d+", rf"\g<1>{port}", command)
    variables = {
        "PATH": f"{COMMAND.parent}:{engine.parent}:{host.environment()['PATH']}",
        "HOME": host.root,
    }
    assert engine.exists(), f"{engine} is missing: run scripts/setup-engines.sh"
    process = host._start(
        kind,
        engine.name,
        ["sh", "-c", f"exec env {command} {more}"],
        stand_ins=True,
        preload=False,
        env=variables | (env or {}),
        **options,
    )
    process.address = port
    return process
