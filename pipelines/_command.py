"""What the commands share: their options and their way of failing."""

import argparse
import gc
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from rich.console import Console

from pipelines._options import Once, add_option, default, marked
from tfp_robust.errors import InputError
from tfp_robust.quiet import import_tensorflow_quietly
from tfp_robust.runner.settings import Settings

GATE_FAILED = 3
"""The exit status of a run that finished, and whose figures fall short or are not to be trusted."""


class Parser(argparse.ArgumentParser):
    """A command's parser. Options that are not given stay out of the result, so that presets and files hold."""

    def __init__(self, command: str, description: str | None, *settings: type[Settings]) -> None:
        super().__init__(
            f"tfp-robust {command}".strip(),
            description=description,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # as from Python 3.13, so that -1,1 is a value
        self.register("action", None, Once)
        if settings:
            self.add_settings(*settings)

    def error(self, message: str) -> NoReturn:
        """Exit with one line, in place of the whole usage."""
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")

    def add_settings(self, cls: type[Settings], own_model: type[Settings] | None = None) -> None:
        """Add the options of `cls`, and in a group those that only `own_model`, the settings under --model, has."""
        self.usage = "%(prog)s [options]"
        self.add_argument("--config", metavar="FILE.toml", help="any setting; options given here override it")
        common, own = marked(cls), marked(own_model) if own_model else {}
        for name, option in common.items():
            defaults = default(cls, name)
            if own_model and name in own and default(own_model, name) != defaults:
                defaults += f". With --model: {default(own_model, name)}"
            add_option(self, cls, name, option, defaults)
        if own_model:
            group = self.add_argument_group("your own model, instead of a study's")
            for name in dict.fromkeys(["model", *own]):
                if name not in common:
                    add_option(group, own_model, name, own[name], default(own_model, name))

    def run(self, pipeline: Callable[..., Any], arguments: list[str] | None, show: Callable[[Any], Any] = str) -> Any:
        """Call `pipeline` with the options in `arguments`, print what `show` makes of its results, and give them."""
        options = vars(self.parse_args(arguments))
        with one_line_errors():
            own_process = "tensorflow" not in sys.modules
            import_tensorflow_quietly()
            if own_process:  # no later collection need scan what was imported
                gc.freeze()
            results = pipeline(**options)
            summary = show(results)
            Console(markup=False, highlight=False, emoji=False).print(summary, soft_wrap=isinstance(summary, str))
            print(f"\nReport: {results.folder / 'README.md'}")
        return results


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn a user's mistake, a full disk, a lack of memory and Ctrl-C into one line and an exit code."""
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
