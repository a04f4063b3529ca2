"""Hands the process over to the `reprise` program that the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, which the program would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("bin") / "reprise", ["reprise", *sys.argv[1:]])


if __name__ == "__main__":
    main()
