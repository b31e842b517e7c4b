"""Pictures of play, as a GIF."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from nlrl.experiment.files import replacing


def save_gif(path: Path, pictures: Iterable[np.ndarray], per_second: float) -> None:
    """Writes uint8 pictures, grey `[H, W]` or colour `[H, W, 3]`, as a GIF that loops."""
    images = map(Image.fromarray, pictures)
    with replacing(path) as file:
        next(images).save(
            file, "GIF", save_all=True, append_images=images, duration=1000 / per_second, loop=0
        )
