import numpy as np
import pytest
import torch

from common.filters.random_fields import RandomFields
from common.physics.dipole import forward_field
from common.qsm.simulation.brain_scan import simulate_brain
from common.qsm.simulation.brain_tensor import anisotropy

COARSE = (2.0, 2.0, 2.0)


def test_a_brain_follows_its_seed():
    first, again, other = (simulate_brain(seed, COARSE) for seed in (1, 1, 2))
    assert torch.equal(first.field_ppm, again.field_ppm)
    assert not torch.equal(first.mask, other.mask)


def test_an_ideal_brains_field_is_the_dipole_field_of_its_map():
    scan = simulate_brain(1, COARSE, (0.3, 0, 0.95), lesions=4, departure=0, noise_ppm=0)
    expected = forward_field(scan.chi_ppm, COARSE, scan.b0_direction)[scan.mask]
    assert np.corrcoef(scan.field_ppm[scan.mask], expected)[0, 1] > 0.99
    assert scan.chi_ppm.abs().max() > 0.25


def test_a_default_brain_departs_from_the_dipole_model_as_a_real_one_does():
    scan = simulate_brain(1)
    residual = scan.field_ppm - forward_field(scan.chi_ppm, scan.spacing_mm, margin=16)
    assert scan.field_ppm[scan.mask].std() == pytest.approx(0.011, rel=0.25)
    assert residual[scan.mask].std() == pytest.approx(0.006, rel=0.25)


@pytest.mark.parametrize(("parts", "expected"), [((0, 1), 0.5), ((4,), 2 / 3**0.5 / 6), ((2, 3), 0.0)])
def test_a_wave_of_anisotropy_at_45_degrees_to_b0_has_the_field_of_the_tensor_model(parts, expected):
    random = RandomFields((16, 16, 16), (1, 1, 1), np.random.default_rng(0))
    x, _, z = random.coordinates_mm()
    wave = torch.cos((x + z) * torch.pi / 4)
    fields = [anisotropy(random, torch.eye(5)[part].view(5, 1, 1, 1) * wave, (0, 0, 1))[0] for part in parts]
    # Across B0 the axes are arbitrary, so a pair of parts counts together. B0 cannot magnetise the last pair.
    assert float(torch.stack(fields).norm() / wave.norm()) == pytest.approx(expected, abs=1e-4)
