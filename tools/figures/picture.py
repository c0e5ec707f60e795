"""The README's picture: the three jobs on the generated phantoms."""

from pathlib import Path

import torch

from common.api import predict
from common.ct.hounsfield import SOFT_TISSUE_WINDOW
from common.ct.simulation.abdomen_scan import liver_scan, low_dose_slices
from common.qsm.simulation.brain_scan import simulate_brain
from common.running.preview import Panel, centre_of, three_planes, write_preview


def draw_picture(path: Path) -> None:
    noisy, _, affine = low_dose_slices(0)
    noisy = noisy[30:330, 110:410, 1:2]
    denoised = torch.from_numpy(predict("mdcnn", noisy, affine=affine).values)
    before, after = (
        three_planes(hu, affine, (0, 0, 0), caption, SOFT_TISSUE_WINDOW)[0]
        for hu, caption in ((noisy, "quarter dose"), (denoised, "mdcnn"))
    )
    hu, _, affine = liver_scan(0)
    liver = torch.from_numpy(predict("hccfcn", hu, affine=affine).values)
    outlined = three_planes(hu, affine, centre_of(liver), "hccfcn", SOFT_TISSUE_WINDOW, [liver])[0]
    brain = simulate_brain(0)
    chi_ppm = predict("marcnn", brain.field_ppm, brain.spacing_mm, mask=brain.mask, magnitude=brain.magnitude).values
    middle = torch.from_numpy(chi_ppm[..., centre_of(brain.mask)[2]])
    write_preview(path, [[before, after, outlined, Panel("marcnn, ppm", middle, brain.spacing_mm[:2], (-0.15, 0.15))]])
