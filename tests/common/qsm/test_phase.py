import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion

from common.catalogue import bundle_path
from common.ct.mask_scores import dice
from common.filters.random_fields import RandomFields
from common.physics.closed_form import cosmos, tkd
from common.physics.dipole import forward_field
from common.physics.medi import medi
from common.qsm.background import remove_background
from common.qsm.brain_mask import BrainNet, brain_mask
from common.qsm.phase import GOOD_PHASE, fit_frequency, phase_quality, unwrap_echoes, wrapped
from common.qsm.scores import nrmse
from common.qsm.total_field import usable_part
from common.running.weights import load_weights

ISOTROPIC = (1, 1, 1)


def fields(shape=(32, 32, 32), spacing=ISOTROPIC, seed=0):
    return RandomFields(shape, spacing, np.random.default_rng(seed))


def radius(random):
    return random.coordinates_mm().norm(dim=0)


@given(st.lists(st.floats(0.002, 0.007), min_size=2, max_size=6), st.booleans(), st.integers(0, 99))
def test_the_frequency_comes_back_whatever_the_echo_spacing_offset_or_readout(steps_s, bipolar, seed):
    random, times = fields(seed=seed), np.cumsum(steps_s).tolist()
    mask, frequency = radius(random) < 15, 500 * random.smooth(8)
    ramp = 0.06 * random.coordinates_mm()[0] * (bipolar and len(times) > 2)
    phases = torch.stack(
        [wrapped(frequency * t + 2 * fields(seed=100).smooth(15) + ramp * (-1) ** echo) for echo, t in enumerate(times)]
    )
    magnitudes = torch.stack([torch.exp(-t * (20 + 60 * (fields(seed=101).smooth(2) > 0))) for t in times])
    error = (
        fit_frequency(unwrap_echoes(phases, magnitudes, times, mask), magnitudes, times, mask, ISOTROPIC) - frequency
    )
    # What is constant or linear in space goes with the background field.
    tissue = remove_background(error, mask, mask, ISOTROPIC, (0, 0, 1))[torch.from_numpy(binary_erosion(mask))]
    assert float(tissue.abs().max()) < (30 if bipolar else 0.05)


def test_unwrapping_adds_nothing_but_turns():
    random = fields()
    phases = wrapped(9 * random.smooth(5) * torch.arange(1, 4).view(3, 1, 1, 1) + 0.3 * random.white((3, 32, 32, 32)))
    unwrapped = unwrap_echoes(phases, torch.ones_like(phases), (0.01, 0.02, 0.03), radius(random) < 99)
    assert wrapped(unwrapped - (phases - phases[0])).abs().max() < 1e-4
    assert unwrapped.abs().max() > 2 * math.tau


def test_a_short_first_echo_guides_a_step_of_more_than_half_a_turn():
    random, times = fields(), (0.004, 0.012)
    mask, frequency = radius(random) < 15, 550.0 * (radius(random) < 6)
    phases = wrapped(frequency * torch.tensor(times).view(2, 1, 1, 1) + random.smooth(15))
    assert torch.allclose(unwrap_echoes(phases, torch.ones_like(phases), times, mask)[1], 0.008 * frequency, atol=1e-4)


def test_weak_late_echoes_count_for_little():
    random, times = fields(), (0.005, 0.01, 0.015, 0.02)
    magnitudes = torch.tensor([1, 1, 1, 0.05]).view(4, 1, 1, 1).expand(4, 32, 32, 32)
    noise, mask = 0.02 * random.white((4, 32, 32, 32)) / magnitudes, radius(random) < 99
    weighted, unweighted = (
        fit_frequency(noise, weights, times, mask, ISOTROPIC).std() for weights in (magnitudes, magnitudes**0)
    )
    assert weighted < unweighted / 5


@pytest.mark.parametrize("spacing", [ISOTROPIC, (0.7, 0.7, 2), (1, 1.2, 5)])
def test_background_removal_takes_away_a_shim_and_sources_outside_the_mask(spacing):
    random = fields([round(64 / step) for step in spacing], spacing)
    (x, y, z), mask = random.coordinates_mm(), radius(random) < 28
    local = forward_field(0.1 * (radius(random) < 8), spacing)
    sinus = forward_field(2.0 * ((x - 26) ** 2 + (y - 26) ** 2 + z**2 < 16), spacing)
    total = local + 1e-3 * (2 * z * z - x * x - y * y) + 0.05 * x + 3
    removed = remove_background(total, mask, mask, spacing, (0, 0, 1))
    assert nrmse(removed, local, radius(random) < 28 - max(spacing)) < 20
    assert not removed[~mask].any()
    assert remove_background(sinus, mask, mask, spacing, (0, 0, 1))[mask].std() < 0.2 * sinus[mask].std()


def test_cosmos_and_medi_leave_fewer_streaks_than_tkd():
    random = fields((48, 48, 48))
    chi, mask = 0.2 * (radius(random) < 7), radius(random) < 99
    directions = [(0, 0, 1), (0, 0.42, 0.91), (0.42, 0, 0.91), (0, -0.42, 0.91)]
    measured = torch.stack([forward_field(chi, ISOTROPIC, b0) + 0.001 * random.white() for b0 in directions])
    streaked = nrmse(tkd(measured[0], ISOTROPIC), chi, mask)
    assert nrmse(cosmos(measured, ISOTROPIC, directions), chi, mask) < streaked / 2
    assert nrmse(medi(measured[0], mask, ISOTROPIC, magnitude=1 - chi), chi, mask) < streaked / 2
    with pytest.raises(ValueError, match="three or more"):
        cosmos(measured[:2], ISOTROPIC, directions[:2])


def test_the_brain_mask_leaves_out_a_scalp_that_a_nerve_joins_to_it():
    random = fields((64, 64, 64), (2, 2, 2))
    (x, y, z), distance = random.coordinates_mm(), radius(random)
    signal = (
        (distance < 48) | ((distance > 54) & (distance < 60)) | ((torch.hypot(y, z) < 3) & (x > 0) & (distance < 60))
    )
    magnitude = (signal * (1 + x / 150) * (1 - 0.9 * (distance < 8)) + 0.03 * random.white()).abs()
    network = BrainNet().eval()
    load_weights(network, bundle_path("marcnn") / "models" / "brain_mask.pt")
    mask = brain_mask(network, magnitude, np.diag([2.0, 2, 2, 1]))
    assert dice(mask, distance < 48) > 0.97
    assert not mask[distance > 54].any()
    assert mask[distance < 8].all()


def test_noisy_phase_leaves_the_mask_at_its_surface_but_not_within():
    random = fields((48, 48, 48))
    x, distance = random.coordinates_mm()[0], radius(random)
    phase = torch.where((x > 14) | (distance < 4), 9 * random.white(), 0.9 * x)
    mask = usable_part(distance < 21, phase_quality(wrapped(phase)) > GOOD_PHASE, (3, 3, 3))
    assert not mask[x > 16].any()
    assert mask[(distance < 21) & (x < 12)].all()
