"""The geometry of a training crop: turned, zoomed, and sometimes with one nucleus swollen.

The largest nuclei are rare among the marks, and matter most. A zoom cannot stand in for them, because it also
makes white cells look like abnormal nuclei. So a swelling enlarges one nucleus, and squeezes the cell around it.
"""

from dataclasses import dataclass

import numpy as np

CROP = 96
MOST_ZOOM, MOST_STRETCH, MOST_SHIFT = 1.35, 1.12, 0.35 * CROP
SWELLINGS = (1.2, 2.5)
# In pixels: all within the first radius is enlarged, and nothing beyond the second moves.
SWOLLEN_RADIUS, STILL_RADIUS = 7.0, 34.0

PIXEL_CENTRES = np.dstack(np.meshgrid(np.arange(CROP), np.arange(CROP))) + 0.5


@dataclass(frozen=True, eq=False)
class View:
    anchor: np.ndarray  # a point of the field
    position: np.ndarray  # where that point is in the crop
    turn: np.ndarray  # 2 × 2
    swelling: float

    @classmethod
    def random(cls, anchor: np.ndarray, swells: bool, random: np.random.Generator) -> "View":
        angle, zoom = random.uniform(0, 2 * np.pi), MOST_ZOOM ** random.triangular(-1, 0, 1)
        sides = zoom * MOST_STRETCH ** random.uniform(-1, 1, 2) * (1, random.choice((-1, 1)))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * sides
        position = CROP / 2 + random.uniform(-MOST_SHIFT, MOST_SHIFT, 2)
        return cls(anchor, position, turn, random.uniform(*SWELLINGS) if swells else 1.0)

    def place(self, points: np.ndarray) -> np.ndarray:
        """Where points of the field are in the crop."""
        offsets = (points - self.anchor) @ self.turn.T
        return self.position + _move_radially(offsets, SWOLLEN_RADIUS, SWOLLEN_RADIUS * self.swelling)

    def sources(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and y in the field of each pixel of the crop. Like OpenCV, they count from a pixel's centre."""
        offsets = _move_radially(
            PIXEL_CENTRES - self.position, SWOLLEN_RADIUS * self.swelling, SWOLLEN_RADIUS
        )
        places = self.anchor - 0.5 + offsets @ np.linalg.inv(self.turn).T
        return places[..., 0].astype(np.float32), places[..., 1].astype(np.float32)


def _move_radially(offsets: np.ndarray, old_radius: float, new_radius: float) -> np.ndarray:
    if old_radius == new_radius:
        return offsets
    radii = np.hypot(offsets[..., 0], offsets[..., 1]).clip(1e-6, STILL_RADIUS)
    moved = np.interp(radii, (0, old_radius, STILL_RADIUS), (0, new_radius, STILL_RADIUS))
    return offsets * (moved / radii)[..., None]
