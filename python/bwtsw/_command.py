"""The programs that pip installs."""

import os
import sys
from typing import NoReturn

from . import _native


def main(subcommand: str | None = None) -> NoReturn:
    # An output must not get the number of a standard stream that is closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    _native.run_command(sys.argv, subcommand)


def align() -> NoReturn:
    main("align")


def samse() -> NoReturn:
    main("samse")
