"""Measure how robust Bayesian neural networks are."""

import sys
from importlib import import_module
from pkgutil import iter_modules

import pipelines
from pipelines._command import Parser


def main() -> None:
    """Run the command that the first argument names. Each public module of this package is one."""
    names = [module.name for module in iter_modules(pipelines.__path__) if not module.name.startswith("_")]
    modules = {name: import_module(f"pipelines.{name}") for name in names}
    listing = "\n".join(f"  {name:14}{module.__doc__}" for name, module in modules.items())
    parser = Parser("", f"{__doc__}\n\ncommands:\n{listing}")
    parser.add_argument("command", choices=names, help="add --help for its options")
    modules[parser.parse_args(sys.argv[1:2]).command].main(sys.argv[2:])


if __name__ == "__main__":
    main()
