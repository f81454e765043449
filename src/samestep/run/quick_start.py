"""Runs the `main` of a module of this folder in a bare Python: `quick_start.py MODULE ARGUMENT...`."""

import importlib
import os
import sys
import types


def command(module: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, module]


if __name__ == "__main__":
    # The __init__ of samestep would double the time that a start takes.
    package = sys.modules["samestep"] = types.ModuleType("samestep")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    importlib.import_module(f"samestep.run.{sys.argv[1]}").main(*sys.argv[2:])
