"""What a QSM case has beyond any other."""

from typing import Any

import numpy as np
from monai.data import MetaTensor
from torch import Tensor

from ..case import Case, Listing, Source
from ..geometry import Reorientation
from .acquisition import Acquisition
from .echoes import Echoes


class QsmListing(Listing, total=False):
    """`image` is a tissue field or a scan's echoes. A datalist may add the fields of `Acquisition`.

    Attributes:
        mask: the brain.
        magnitude: beside a tissue field.
        reference: the region whose mean is set to zero.
        regions: a label image, for regional means.
        from_phase: the phantom starts from wrapped phase.
        varied: the phantom's grid, noise and lesions are drawn too.
    """

    mask: Source
    magnitude: Source
    reference: Source
    regions: Source
    from_phase: bool
    varied: bool


class QsmCase(Case, total=False):
    """`image` is the tissue field in ppm, until it becomes the network's input. `pred` is the map.

    Attributes:
        mask, magnitude, reference, regions: the listing's images, on the field's grid.
        reference_name: the file that `reference` came from.
        b0_ras: the main field's direction in the world.
        acquisition: what options and sidecars say of the scan.
        echoes: until `TissueFieldd` has made a field of them.
        stages: what that made on the way, on the scan's grid, by name.
        steps: what it did, in words.
        phase_sign: the one that it applied.
        alignment: how `AlignToB0d` turned and cropped the case, and the turned shape.
        veins: their mask.
        field: the tissue field, once `image` is no longer that.
        method: the inversion's name.
        learnt: whether a network makes the map. If not, `pred` is there before inference.
        region_means: the rows of the regions' table.
    """

    mask: MetaTensor
    magnitude: MetaTensor
    reference: MetaTensor
    regions: MetaTensor
    reference_name: str
    b0_ras: np.ndarray
    acquisition: Acquisition
    echoes: Echoes
    stages: dict[str, Tensor]
    steps: list[str]
    phase_sign: int
    alignment: tuple[Reorientation, list[slice], tuple[int, ...]]
    veins: MetaTensor
    field: MetaTensor
    method: str
    learnt: bool
    region_means: list[tuple[Any, ...]]
