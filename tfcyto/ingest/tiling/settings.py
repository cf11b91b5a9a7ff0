"""The settings by which slides are cut."""

from dataclasses import dataclass

from tfcyto.errors import UserError

TILE_SIZES = (16, 4096)


@dataclass(frozen=True)
class Tiling:
    """What decides which tiles a slide gives. Screening uses a model's own scale and size."""

    mpp: float = 0.5
    size: int = 256
    overlap: int = 0
    min_sharpness: float = 0.38

    def __post_init__(self) -> None:
        if not TILE_SIZES[0] <= self.size <= TILE_SIZES[1]:
            raise UserError(
                f"The tile size is {self.size}. Expected {TILE_SIZES[0]} to {TILE_SIZES[1]} pixels."
            )
        if not 0 <= self.overlap < self.size:
            raise UserError(f"--overlap is {self.overlap}. Expected 0 to {self.size - 1} pixels.")
        if not 0 <= self.min_sharpness <= 1:
            raise UserError(f"--min-sharpness is {self.min_sharpness}. Expected 0 to 1.")
