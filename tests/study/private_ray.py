"""Starting a Ray that stays on this machine."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager


def keep_ray_on_this_machine() -> None:
    """Call before importing Ray, which reads these once."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # On Linux too, this makes Ray use the loopback address, and not look for a route to the internet.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Without a token, any user of the machine could run code in the workers.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def without_api_server() -> Iterator[None]:
    """Ray has no switch for this server, which fits do not need.

    Even with the dashboard and usage reports off, it asks three clouds' metadata addresses where it runs.
    """
    from ray._private.node import Node

    start, Node.start_api_server = Node.start_api_server, lambda *_, **__: None
    try:
        yield
    finally:
        Node.start_api_server = start
