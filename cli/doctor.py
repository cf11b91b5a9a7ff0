import sys

import click


@click.command()
def command() -> None:
    """Check the installation, and say how to fix what fails."""
    from tfcyto import console
    from tfcyto.study.doctor import run_checks

    healthy = True
    for check in run_checks():
        console.say(f"{'ok' if check.passed else 'FAILED':<7}{check.name}: {check.finding}")
        if not check.passed:
            console.say(f"       Fix: {check.fix}")
            healthy = False
    sys.exit(0 if healthy else 1)
