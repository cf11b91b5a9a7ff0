from pathlib import Path

import click


@click.command()
@click.option(
    "--out", type=Path, default="tfcyto-demo", show_default=True, metavar="DIR", help="A new folder."
)
def command(out: Path) -> None:
    """Run the whole workflow on synthetic slides, offline."""
    from tfcyto.study.demo import run_demo

    run_demo(out)
