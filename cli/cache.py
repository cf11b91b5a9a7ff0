"""`tfcyto cache`."""

import click


@click.command()
@click.option("--prune", is_flag=True, help="Remove what has not been used recently.")
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="--prune keeps what was used within this many days.",
)
@click.option("--clear", is_flag=True, help="Remove everything that no running command is using.")
def command(prune: bool, days: float, clear: bool) -> None:
    """Show the cache of resized images and features, or free its disk space.

    Everything in the cache is made again when it is needed. To move it, set the environment variable TFCYTO_CACHE.
    """
    from tfcyto import console
    from tfcyto.data.cache import cache_entries, cache_root, prune_cache
    from tfcyto.wording import count, file_size

    if prune or clear:
        console.say(f"Freed {file_size(prune_cache(0 if clear else days))}.")
    entries = cache_entries()
    console.say(f"{cache_root()} holds {file_size(int(entries['bytes'].sum()))}.")
    rows = []
    for each in entries.to_dict("records"):
        days_idle = int(each["idle_days"])
        last_used = f"{count(days_idle, 'day')} ago" if days_idle else "today"
        sizes = f"{each['images']:,}", file_size(each["bytes"])
        rows.append((each["contents"], *sizes, "in use" if each["in_use"] else last_used))
    if rows:
        console.show_table(["contents", "images", "size", "last used"], rows)
