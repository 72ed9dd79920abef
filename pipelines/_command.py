"""What the commands share: their options and their way of failing."""

import argparse
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console

from tfp_robust import catalog
from tfp_robust.errors import InputError
from tfp_robust.quiet import import_tensorflow_quietly


class Parser(argparse.ArgumentParser):
    """Options that are not given stay out of the result, so that they do not override a preset or a file."""

    def __init__(self, command: str | None, description: str | None) -> None:
        super().__init__(
            f"tfp-robust {command or ''}".strip(),
            description=description,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # as from Python 3.13, so that -1,1 is a value

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")

    def add_list(self, option: str, metavar: str, help: str) -> None:
        self.add_argument(option, nargs="+", action="extend", metavar=metavar, help=help)

    def add_common_options(self, datasets: Sequence[str] = (*catalog.DATASETS, "tfds:NAME")) -> None:
        self.add_argument("--dataset", metavar="NAME", help=f"{', '.join(datasets)} (default: {datasets[0]})")
        self.add_argument("--data", type=Path, metavar="PATH", help="the data set's folder or archive")
        self.add_argument(
            "--preset", metavar="NAME", help="quick (minutes; default), cpu (the published runs) or full (for a GPU)"
        )
        self.add_argument("--seed", type=int, metavar="N", help="default: 0")
        self.add_argument(
            "--config", type=Path, metavar="FILE.toml", help="any setting; options given here override it"
        )
        self.add_argument("--out", type=Path, metavar="DIR", help="holds saved_models/ and reports/ (default: .)")
        self.add_argument("--name", help="the study's folder name (default: DATASET-PRESET)")

    def run(self, pipeline: Callable[..., Any], arguments: list[str] | None, show: Callable[[Any], Any] = str) -> None:
        """Call `pipeline` with the options, and print a summary of its results."""
        options = vars(self.parse_args(arguments))
        with one_line_errors():
            import_tensorflow_quietly()
            results = pipeline(**options)
            Console(markup=False, highlight=False, emoji=False).print(
                shown := show(results), soft_wrap=type(shown) is str
            )
            print(f"\nReport: {results.folder / 'README.md'}")

    def add_run_options(self) -> None:
        def number_or_all(text: str) -> int | str:
            return text if text == "all" else int(text)

        self.add_argument("--repeats", type=int, metavar="N", help="times to train and attack everything")
        self.add_argument("--test-images", type=number_or_all, metavar="N", help="test images to attack, or all")
        self.add_argument("--workers", type=int, metavar="N", help="run the jobs on this many local Dask workers")
        self.add_argument("--scheduler", metavar="ADDRESS", help="or on a Dask cluster whose workers share --out")

    def add_study_options(self, *, epsilons: str, attacks: str = "to make") -> None:
        self.add_common_options()
        self.add_run_options()
        models = ", ".join(catalog.PLAIN_MODELS)
        self.add_list(
            "--models", "NAME", f"any of {models}; add -adv to one for adversarial training. The two CNNs always run"
        )
        self.add_list("--perturbations", "NAME", f"any of {', '.join(catalog.PERTURBATIONS)}, or none")
        self.add_list("--attacks", "NAME", f"any of {', '.join(catalog.ATTACKS)}, or none, {attacks}")
        self.add_list("--epsilons", "E", f"budgets such as 8/255 or 0.03 (default: {epsilons})")


@contextmanager
def one_line_errors() -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)  # Dask lowers its own loggers' level
    logging.basicConfig(format="warning: %(message)s", handlers=[handler])
    try:
        yield
    except (InputError, OSError) as error:
        about_file = isinstance(error, OSError) and error.filename and error.strerror
        message = f"{error.filename}: {error.strerror}" if about_file else str(error)  # type: ignore[union-attr]
        sys.exit(f"error: {' '.join(message.splitlines())}")
    except KeyboardInterrupt:
        print("stopped: the same command resumes", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
            raise
        sys.exit("error: out of memory: lower image_size, training.batch_size, architecture.width or clean_images")
