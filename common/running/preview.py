"""Preview pictures: rows of grey panels, at true proportions and in radiological orientation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import binary_erosion
from torch import Tensor

from ..filters.masks import box_around
from ..geometry import Reorientation, spacing_of

_PANEL, _CAPTION = 512, 24
OUTLINES_RGB = ((255, 140, 0), (0, 230, 255))
_MARK_RGB = (255, 230, 0)
_PLANES = {"axial": 2, "coronal": 1, "sagittal": 0}


@dataclass
class Panel:
    """`values` (columns, rows) run towards the patient's right or front, then towards the front or the head."""

    caption: str
    values: Tensor
    spacing_mm: Sequence[float]
    window: tuple[float, float]
    outlines: Sequence[Tensor] = ()
    sides: str = ""  # what lies at the picture's left and right, such as RL


def three_planes(
    volume: Tensor,
    affine_ras: Any,
    centre: Sequence[int],
    caption: str,
    window: tuple[float, float],
    outlines: Sequence[Tensor] = (),
) -> list[Panel]:
    """The axial, coronal and sagittal planes of `volume` (X, Y, Z) through the voxel `centre`."""
    turn, spacing_mm = Reorientation.to_ras(affine_ras), spacing_of(affine_ras)

    def cut(whole: Tensor, axis: int) -> Tensor:
        return turn.apply(whole.narrow(turn.order[axis], centre[turn.order[axis]], 1)).squeeze(axis)

    return [
        Panel(
            f"{caption}, {plane}",
            cut(volume, axis),
            [spacing_mm[turn.order[other]] for other in range(3) if other != axis],
            window,
            [cut(outline, axis) for outline in outlines],
            "RL" if axis else "AP",
        )
        for plane, axis in _PLANES.items()
    ]


def centre_of(mask: Tensor) -> list[int]:
    """The middle of the box around `mask`, or of the volume if it is empty."""
    box = box_around(mask != 0)
    return [(side.start + side.stop - 1) // 2 if side.stop else n // 2 for side, n in zip(box, mask.shape, strict=True)]


def _render(panel: Panel) -> Image.Image:
    extent_mm = np.multiply(panel.values.shape, panel.spacing_mm)
    width, height = np.maximum(np.round(extent_mm / extent_mm.max() * _PANEL), 1).astype(int).tolist()

    def resized(share: Tensor) -> Image.Image:
        grey = (share.clamp(0, 1) * 255).round().to(torch.uint8).flip(0, 1).T
        return Image.fromarray(grey.contiguous().numpy()).resize((width, height), Image.Resampling.BILINEAR)

    low, high = panel.window
    picture = resized((panel.values.float() - low) / (high - low)).convert("RGB")
    for outline, colour in zip(panel.outlines, OUTLINES_RGB, strict=False):
        inside = np.asarray(resized(outline.float())) > 127
        picture.paste(colour, mask=Image.fromarray(inside & ~binary_erosion(inside, iterations=2)))
    return picture


def write_preview(path: Path, rows: Sequence[Sequence[Panel]], title: str = "") -> None:
    heading = 2 * _CAPTION * bool(title)
    sheet = Image.new("RGB", (_PANEL * len(rows[0]), heading + (_PANEL + _CAPTION) * len(rows)))
    pen, font, large = ImageDraw.Draw(sheet), ImageFont.load_default(15), ImageFont.load_default(24)
    pen.text((12, _CAPTION), " ".join(title.split()).encode(errors="replace").decode(), "white", large, anchor="lm")
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            picture, left, top = _render(panel), column * _PANEL, heading + row * (_PANEL + _CAPTION)
            sheet.paste(
                picture, (left + (_PANEL - picture.width) // 2, top + _CAPTION + (_PANEL - picture.height) // 2)
            )
            caption = f"{panel.caption} [{panel.window[0]:g}, {panel.window[1]:g}]"
            pen.text((left + _PANEL / 2, top + _CAPTION / 2), caption, "white", font, anchor="mm")
            for side, across in zip(panel.sides, (14, _PANEL - 14), strict=False):
                at = left + across, top + _CAPTION + _PANEL / 2
                pen.text(at, side, _MARK_RGB, large, anchor="mm", stroke_width=2, stroke_fill="black")
    sheet.save(path, compress_level=1)
