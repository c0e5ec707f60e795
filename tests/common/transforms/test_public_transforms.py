import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from common.physics.dipole import forward_field
from common.transforms.dipole_field import DipoleFieldd
from common.transforms.energy_image import LiverEnergyImaged
from common.transforms.pyramid import Pyramidd
from common.transforms.vein_mask import FrangiVeinMaskd


def test_the_pyramid_halves_the_slices_and_keeps_them_in_place():
    image = MetaTensor(torch.arange(30.0).view(1, 5, 6, 1), np.diag([2.0, 2, 3, 1]))
    case = Compose([Pyramidd("image", levels=2)])({"image": image})
    assert case["image_1"][0, :, :, 0].tolist() == [[3.5, 5.5, 7.5], [15.5, 17.5, 19.5], [24.5, 26.5, 28.5]]
    assert case["image_2"].affine[:3].tolist() == [[8, 0, 0, 3], [0, 8, 0, 3], [0, 0, 3, 0]]


def test_the_dipole_takes_b0_and_the_spacing_from_the_affine():
    chi = torch.rand(1, 9, 8, 7)
    sagittal = np.array([[0, 0, 2.0, 0], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
    field = Compose([DipoleFieldd("chi")])({"chi": MetaTensor(chi, sagittal)})["chi"]
    assert torch.allclose(field, forward_field(chi, (1, 1, 2), (1, 0, 0)), atol=1e-6)


def test_the_energy_image_is_appended_as_a_channel():
    case = Compose([LiverEnergyImaged("image")])({"image": MetaTensor(torch.tensor([0, 100]).view(1, 1, 1, 2))})
    assert case["image"].flatten().tolist() == [0, 100, 60, 60]


def test_the_vein_mask_needs_no_brain_mask():
    magnitude = torch.ones(1, 20, 20, 20)
    magnitude[0, 9:11, 9:11] = 0.3
    veins = Compose([FrangiVeinMaskd()])({"magnitude": MetaTensor(magnitude)})["veins"]
    assert veins[0, 9:11, 9:11].all()
    assert veins.sum() < 20 * 20
