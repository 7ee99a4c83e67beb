"""The code blocks of docs/deployment.md, so that tests run them as they are written."""

import re
import textwrap

from harness import ROOT


def block(heading):
    """The first one under that heading."""
    page = (ROOT / "docs/deployment.md").read_text()
    section = re.split(rf"^#+ {re.escape(heading)}\n", page, flags=re.M)[1]
    return textwrap.dedent(re.search(r"\n\n((?: {4}.*\n)+)", section)[1])


def script(heading):
    """Less the `make` lines, whose targets `make test-deploy` has built."""
    return re.sub(r"^make .*\n", "", block(heading), flags=re.M)
