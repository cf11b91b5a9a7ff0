from .cutting import tile_slides as tile_slides
from .previews import preview_slides as preview_slides
