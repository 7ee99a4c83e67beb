"""Starts a program as the ranks of one server, as torchrun does.

Its arguments are the descriptors of the workers' channels, "--", and the program.
"""

import os
import signal
import subprocess
import sys

from .serve import CHANNEL_VARIABLE


def main():
    split = sys.argv.index("--")
    for channel in sys.argv[1:split]:
        environment = os.environ | {CHANNEL_VARIABLE: channel}
        subprocess.Popen(sys.argv[split + 1 :], env=environment, pass_fds=[int(channel)])
        os.close(int(channel))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pause()


if __name__ == "__main__":
    main()
