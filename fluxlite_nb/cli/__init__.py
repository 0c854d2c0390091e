"""The `fluxlite` command. Each command imports its libraries when it runs, so help is quick."""

import atexit
import gc
import re
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from typing import NoReturn

import click

from .. import __version__
from . import analysis, samplers
from .tables import BAD_INPUT, FAILED, INTERRUPTED


@click.group(
    commands=[
        samplers.sample,
        samplers.reference,
        samplers.fit,
        samplers.resume,
        samplers.sweep,
        analysis.summary,
        analysis.plot,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def fluxlite() -> None:
    """Sequential Monte Carlo on lattices.

    Exit status: 0 done, 2 bad input, 3 finished but not converged.
    """


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `args`, by default the process's own, and exit with its status."""
    if args is None:
        _spare_start_up()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "not converged")  # each command prints its verdict
            sys.exit(fluxlite.main(args, "fluxlite", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.ClickException as error:
        _fail(error.format_message(), error, BAD_INPUT)
    except (ValueError, TypeError, OSError) as error:
        _fail(_with_flags(str(error), sys.argv[1:] if args is None else args), error, BAD_INPUT)
    except (FloatingPointError, MemoryError, BrokenExecutor) as error:
        _fail(str(error) or "out of memory", error, FAILED)
    except click.Abort as error:
        _fail("interrupted", error.__cause__, INTERRUPTED)


def _spare_start_up() -> None:
    """Skip what would take a third of a short command's time, in a process that is ours alone."""
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # nor need they be collected on the way out
    if not any(arg.startswith("--scheduler") for arg in sys.argv):
        sys.modules.setdefault("dask", None)  # type: ignore[arg-type]  # xarray would import it


def _with_flags(message: str, args: Sequence[str]) -> str:
    """Name the flags behind a message such as "train_beta must be …", which names arguments."""
    subject, verb, _ = message.partition(" must ")
    named = (f"--{word.replace('_', '-')}" for word in re.findall(r"\w+", subject))
    given = {arg.partition("=")[0] for arg in args}
    flags = " and ".join(flag for flag in named if flag in given)
    return f"Invalid value for {flags}: {message}" if verb and flags else message


def _fail(message: str, cause: BaseException | None, status: int) -> NoReturn:
    line = ". ".join([message, *getattr(cause, "__notes__", ())])
    click.echo(f"error: {' '.join(line.split())}", err=True)
    sys.exit(status)
