"""`tfcyto cache`."""

import click


@click.command()
@click.option("--prune", is_flag=True, help="Remove images that have not been used lately.")
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="How long --prune spares them.",
)
@click.option("--clear", is_flag=True, help="Remove all that no running command uses.")
def command(prune: bool, days: float, clear: bool) -> None:
    """Show the cache of decoded images, or make room in it.

    It holds copies only, which are made again when needed. TFCYTO_CACHE moves it.
    """
    from tfcyto import console
    from tfcyto.data.cache import cache_entries, cache_root, prune_cache
    from tfcyto.wording import file_size

    if prune or clear:
        console.say(f"Freed {file_size(prune_cache(0 if clear else days))}.")
    entries = cache_entries()
    console.say(f"{cache_root()} holds {file_size(sum(entry.size for entry in entries))}.")
    rows = [
        (
            each.name,
            f"{each.images:,}",
            file_size(each.size),
            "in use" if each.in_use else f"{each.idle_days:.0f} days ago",
        )
        for each in entries
    ]
    if rows:
        console.show_table(["form", "images", "size", "last used"], rows)
