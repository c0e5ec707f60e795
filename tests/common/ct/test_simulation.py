import numpy as np
import pytest
import torch
from skimage.transform import radon

from common.ct.hounsfield import padding_mask
from common.ct.simulation.projection import filtered_backprojection, project
from common.denoising.inserts import ellipse
from support import small_ct


def test_projections_are_scikit_images():
    image = ellipse((65, 65), (26, 38), (14, 7), 0.5, 2)
    theirs = radon(image.T.numpy(), -np.arange(30) * 6.0).T
    assert np.abs(project(image, 30, 65, 65).numpy() - theirs).max() < 0.02 * theirs.max()


@pytest.mark.parametrize("shape", [(96, 96), (97, 70)])
def test_backprojection_undoes_projection(shape):
    image = ellipse(shape, (40, 30), (20, 10), 0.5, 3)
    back = filtered_backprojection(project(image, 200, 210, 140), 140, shape, torch.ones_like)
    assert (back - image).abs().max() < 0.08
    assert back[40, 30] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("padding_hu", [-1024, -1500, -2048, -3024, 0])
def test_padding_is_found_by_its_pixels_and_noisy_air_is_not(padding_hu):
    hu = torch.from_numpy(small_ct((128, 128, 1))[..., 0]).float()
    hu[hu < -900] += 60
    hu[64, 3] = -1060
    outside = ellipse((128, 128), (63.5, 63.5), (63, 63), edge=0) == 0
    found = padding_mask(hu.masked_fill(outside, padding_hu))
    assert found[outside].float().mean() > 0.9
    assert not found[~outside].any()
