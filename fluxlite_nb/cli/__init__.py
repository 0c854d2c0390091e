"""The `fluxlite` command. Each command imports its libraries when it runs, so help is quick."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from . import analysis, samplers
from .tables import BAD_INPUT, FAILED, INTERRUPTED


@click.group(
    commands=[samplers.sample, samplers.reference, samplers.fit, analysis.summary],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="fluxlite-nb")
def fluxlite() -> None:
    """Sequential Monte Carlo on lattices.

    Exit status: 0 done, 2 bad input, 3 finished but not converged.
    """


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `args`, by default the process's own, and exit with its status."""
    try:
        sys.exit(fluxlite.main(args, "fluxlite", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.ClickException as error:
        _fail(error.format_message(), BAD_INPUT)
    except (ValueError, TypeError, OSError) as error:
        _fail(str(error), BAD_INPUT)
    except (FloatingPointError, MemoryError) as error:
        _fail(str(error), FAILED)
    except click.Abort:
        _fail("interrupted", INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)
