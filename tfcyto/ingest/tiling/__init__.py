"""Whole slides to tiles: `slides` finds them, a locator places the tiles, and `slide_pass` reads them."""

from typing import TYPE_CHECKING

from tfcyto.lazy import lazy_names

if TYPE_CHECKING:
    from tfcyto.ingest.tiling.cutting import preview_slides as preview_slides
    from tfcyto.ingest.tiling.cutting import tile_slides as tile_slides

__getattr__ = lazy_names(__name__, tile_slides="cutting", preview_slides="cutting")
