import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import filters

from common.ct.mask_scores import dice
from common.filters.energy_image import energy_image
from common.filters.resampling import WorkingGrid
from common.filters.separable import gaussian
from common.filters.vesselness import frangi, vein_mask


@given(st.tuples(*[st.integers(1, 12)] * 3), st.tuples(*[st.floats(0.5, 3)] * 3))
def test_the_blur_is_scipys(shape, spacing):
    volume = np.random.default_rng(0).normal(size=shape)
    assert np.allclose(
        gaussian(torch.tensor(volume), 1.5, spacing), ndimage.gaussian_filter(volume, np.divide(1.5, spacing))
    )


def test_vesselness_is_scikit_images():
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 48, 48)), 2)
    # scikit-image does not multiply the Hessian by sigma squared.
    theirs = filters.frangi(image, sigmas=[2.5], gamma=0.003, black_ridges=True)[8:-8, 8:-8, 8:-8]
    ours = frangi(torch.tensor(image).float(), (1, 1, 1), [2.5], 0.003 * 2.5**2)[8:-8, 8:-8, 8:-8].numpy()
    tubes = ours > 0
    assert np.corrcoef(ours[tubes], theirs[tubes])[0, 1] > 0.99
    assert np.abs(ours - theirs)[tubes].mean() < 0.02
    assert ours.sum() > 0.85 * theirs.sum()


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.6, 0.6, 2)])
@pytest.mark.parametrize("scale", [1e-3, 4000])
def test_veins_are_dark_tubes_at_any_scale_and_not_bright_ones_plates_or_the_rim(spacing, scale):
    x, y, _ = torch.meshgrid(*(torch.arange(0, 48.0, step) for step in spacing), indexing="ij")
    dark, bright, plate = torch.hypot(x - 12, y - 12) < 1.3, torch.hypot(x - 12, y - 30) < 1.3, (x - 30).abs() < 1.3
    mask = x < 42
    veins = vein_mask((1 - 0.6 * dark + 0.6 * bright - 0.6 * plate) * (1 + y / 80) * mask * scale, mask, spacing)
    assert veins[dark].float().mean() > 0.8
    assert not veins[torch.hypot(x - 12, y - 12) > 4].any()


def test_the_energy_image_is_a_mean_of_windowed_slices():
    hu = torch.tensor([[[-1000.0, 100, 160, 3000]]])
    assert energy_image(hu, (20, 255), None).flatten().tolist() == [133.75] * 4
    assert energy_image(hu, (20, 255), 1).flatten().tolist() == pytest.approx([60, 280 / 3, 515 / 3, 207.5])


def ball(shape, affine, centre):
    world = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return torch.tensor(np.linalg.norm(world - centre, axis=-1) < 20)


@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.tuples(*[st.floats(1.2, 3.5)] * 3),
    st.sampled_from([0, 25]),
    st.sampled_from([0, 0.3]),
)
def test_a_ball_keeps_its_place_on_the_working_grid_and_back(order, signs, spacing, degrees, shear):
    axes = Rotation.from_euler("x", degrees, degrees=True).as_matrix() @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]]
    affine = from_matvec(axes[:, order] * signs * spacing, [5, -7, 100])
    shape = [round(70 / step) for step in spacing]
    centre = apply_affine(affine, np.multiply(shape, (0.42, 0.5, 0.55)))
    mask, grid = ball(shape, affine, centre), WorkingGrid(shape, affine, (2, 2, 3))
    working = grid.resample(mask, (0, 1))
    assert np.allclose(grid.affine_ras[:3, :3], np.diag([2, 2, 3]))
    assert apply_affine(grid.affine_ras, ndimage.center_of_mass(working.numpy())) == pytest.approx(centre, abs=0.5)
    assert dice(grid.positive_part(working - 0.5)[0], mask) > 0.97


def test_uneven_slices_are_resampled_from_their_true_positions():
    indices = np.array([0.0, 1, 2, 4, 5, 6])
    grid = WorkingGrid((4, 4, 6), np.diag([2.0, 2, 6, 1]), (2, 2, 3), indices)
    heights_mm = grid.resample(torch.tensor(6 * indices).expand(4, 4, 6), (0, 99))[0, 0]
    assert heights_mm[1:-1].tolist() == pytest.approx(grid.affine_ras[2, 3] + 3 * np.arange(1, 13))
