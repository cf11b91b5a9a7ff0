"""`tfcyto models`."""

import click


@click.command()
@click.argument("names", nargs=-1)
@click.option("--profile", is_flag=True, help="Also measure prediction time and memory on this computer.")
@click.option(
    "--size",
    type=click.IntRange(16, 2048),
    default=224,
    show_default=True,
    help="The image size for --profile, in pixels.",
)
def command(names: tuple[str, ...], profile: bool, size: int) -> None:
    """List the networks, with their size and the licence of their weights.

    Give NAMES to see only those networks, and the stages that you can use in model.freeze.
    """
    import pandas as pd

    from tfcyto.console import say, show_table
    from tfcyto.models.listing import list_networks
    from tfcyto.models.profile import BATCH
    from tfcyto.models.registry import keras_applications
    from tfcyto.progress import note

    networks = list_networks(names, profile=profile, size=size)
    columns = {
        "Network": ("network", str),
        "Parameters": ("parameters", lambda number: f"{number / 1e6:.2f} M"),
        "Weights": ("weights", str),
        "Licence": ("licence", str),
        "Size": ("image_size", "{} px".format),
        "Time per image": ("seconds_per_image", lambda seconds: f"{1000 * seconds:.1f} ms"),
        "Peak memory": ("peak_bytes", lambda size: f"{size / 1e6:,.0f} MB"),
    }
    shown = {
        heading: ["–" if pd.isna(value) else spell(value) for value in networks[name]]
        for heading, (name, spell) in columns.items()
        if name in networks
    }
    show_table(["model.name", *shown], zip(networks.index, *shown.values(), strict=True))
    for device in networks.get("device", pd.Series()).dropna().unique():
        say(f"Measured on {device}, in float32, with batches of {BATCH} images. GPU memory is not counted.")
    for name, stages in networks["stages"].items() if names else ():
        say(f"Stages of {name}: {stages}")
    if not names:
        say(f"You can also use these networks of keras.applications: {', '.join(keras_applications())}.")
    note("Next: choose one with model.name in the study file, or with --set model.name=NAME.")
