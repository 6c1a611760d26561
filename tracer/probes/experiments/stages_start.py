"""The first step of the program in `stages`: loading the TVM that the run had. tilelang brings its own."""

import importlib
import sys


def main() -> None:
    importlib.import_module(sys.argv.pop(1))
    importlib.import_module(f"{__package__}.stages").main()
