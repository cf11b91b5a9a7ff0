"""The `tfcyto` command. Each other module here that has a `command` is a subcommand."""

import errno
import importlib
import io
import pkgutil
import sys
from pathlib import Path

import click

from tfcyto import __version__
from tfcyto.errors import UserError
from tfcyto.progress import reporting

USER_ERROR, INTERRUPTED = 2, 130


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            with reporting(True):
                return super().invoke(ctx)
        except UserError as error:
            message = str(error)
        except OSError as error:
            if error.errno in (None, errno.EPIPE):
                raise
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            sys.exit(INTERRUPTED)
        click.echo(f"Error: {message}", err=True)
        sys.exit(USER_ERROR)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="tfcyto")
def main() -> None:
    """From slides, CT scans or images to classifiers and results that hold up on new patients.

    New here? Run `tfcyto demo`, then `tfcyto init YOUR_DATA`.
    """
    # Redirected output on Windows has an encoding without signs such as − and ρ.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not found.name.startswith("_") and found.name != "main":
        main.add_command(importlib.import_module(f".{found.name}", __package__).command, found.name)
