from .cutting import preview_slides as preview_slides
from .cutting import tile_slides as tile_slides
