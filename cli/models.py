"""`tfcyto models`."""

import click


@click.command()
@click.argument("names", nargs=-1)
@click.option("--profile", is_flag=True, help="Also measure prediction time and memory on this machine.")
@click.option(
    "--size", type=click.IntRange(16, 2048), default=224, show_default=True, help="The image size to profile."
)
def command(names: tuple[str, ...], profile: bool, size: int) -> None:
    """List the networks, with their size and the licence of their weights.

    Give NAMES to see only those, with the stages that model.freeze can name.
    """
    from tfcyto.config.schema import ModelSettings
    from tfcyto.console import say, show_table
    from tfcyto.models.profile import BATCH, profile_model
    from tfcyto.models.registry import APPLICATION_PREFIX, all_models, describe, keras_applications
    from tfcyto.progress import note, track

    chosen = [describe(ModelSettings(name=name)) for name in names] or list(all_models().values())
    measured = track([info for info in chosen if not info.from_checkpoint], "Measuring") if profile else ()
    profiles = {info.name: profile_model(info, size) for info in measured}
    rows = []
    for info in chosen:
        parameters = "–" if info.from_checkpoint else f"{info.parameters / 1e6:.2f} M"
        weights = "Keras's, from ImageNet" if info.name.startswith(APPLICATION_PREFIX) else info.hub_id or "–"
        rows.append([info.name, info.summary, parameters, weights, info.licence])
        if found := profiles.get(info.name):
            memory = f"{found.peak_bytes / 1e6:,.0f} MB" if found.peak_bytes else "–"
            rows[-1] += [f"{found.image_size} px", f"{1000 * found.seconds_per_image:.1f} ms", memory]
    header = ["model.name", "Network", "Parameters", "Weights", "Licence"]
    show_table(header + ["Size", "Time an image", "Peak memory"] * profile, rows)
    for device in {found.device for found in profiles.values()}:
        say(f"Measured on {device}, in float32 batches of {BATCH}. Memory is the process's, not a GPU's.")
    for info in chosen if names else ():
        say(f"Stages of {info.name}: {', '.join(info.stages) or 'none'}")
    if not names:
        say(f"Also, from keras.applications: {', '.join(keras_applications())}.")
    note("Next: choose one with model.name in the study file, or with --set model.name=NAME.")
