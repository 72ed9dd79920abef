"""Measure how robust Bayesian neural networks are."""

import sys
from importlib import import_module

from pipelines._command import Parser

COMMANDS = ("paper", "audit", "defenses", "detectors", "segmentation", "benchmark", "report", "export")


def main() -> None:
    modules = {name: import_module(f"pipelines.{name}") for name in COMMANDS}
    listing = "\n".join(f"  {name:14}{module.__doc__}" for name, module in modules.items())
    parser = Parser(None, f"{__doc__}\n\ncommands:\n{listing}")
    parser.add_argument("command", choices=COMMANDS, help="add --help for its options")
    modules[parser.parse_args(sys.argv[1:2]).command].main(sys.argv[2:])


if __name__ == "__main__":
    main()
