"""Earlier releases' programs and today's, which released.mk builds side by side."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, COMMAND, LIBRARY, ROOT


@dataclass(frozen=True)
class Release:
    source: Path
    library: Path
    command: Path

    def cli(self, host, *arguments, **options):
        return host.run(self.command, *arguments, preload=False, **options)

    def json(self, host, *arguments):
        return json.loads(self.cli(host, *arguments, "--json").stdout)

    def keeper(self, host):
        keeper = host.spawn(self.command, "keep", preload=False)
        keeper.wait_line(r"\bready\b")
        return keeper

    def replica(self, host, weights, **settings):
        return host.replica(weights, env={"LD_PRELOAD": self.library}, **settings)


def released(commit):
    source = BUILD / "released" / commit
    return Release(source, source / "build/lib/libweightpool.so", source / "build/bin/weightpool")


EARLIER = {commit: released(commit) for commit in ("fc37213", "49b8bee")}
TODAY = Release(ROOT, LIBRARY, COMMAND)
