import nibabel
import numpy as np
import pytest
import torch

from common.ct.simulation.low_dose import SHARP_KERNEL, SOFT_KERNEL, low_dose_noise
from common.denoising.inserts import ellipse
from common.denoising.scores.noise import spectrum_distance, tiles


def seeded():
    return torch.Generator().manual_seed(0)


def test_noise_doubles_at_a_quarter_of_the_dose_and_streaks_along_the_longest_path():
    hu = 1000 * ellipse((192, 192), (96, 96), (88, 45)) - 1000
    full, quarter = (low_dose_noise(hu, 2.0, photons, generator=seeded())[66:126, 76:116] for photons in (4e6, 1e6))
    assert quarter.std() / full.std() == pytest.approx(2, rel=0.1)
    assert quarter.diff(dim=1).std() > 1.15 * quarter.diff(dim=0).std()


@pytest.mark.parametrize(("name", "kernel"), [("L192_3mm", SOFT_KERNEL), ("L192_3mm-sharp", SHARP_KERNEL)])
def test_simulated_noise_has_the_spectrum_level_and_layout_of_real_noise(data, name, kernel):
    images = [nibabel.load(data / "ldct" / "pairs" / f"{name}_{dose}.nii.gz") for dose in ("low", "full")]
    low, full = (torch.tensor(image.get_fdata()).float().permute(2, 0, 1)[:4] for image in images)
    pixel_mm, generator = float(images[0].header.get_zooms()[0]), seeded()
    noise = torch.stack([low_dose_noise(hu, pixel_mm, kernel=kernel, generator=generator) for hu in full])
    in_body = tiles(full, 32).amin((1, 2)) > -700
    real, simulated = tiles(low - full, 32)[in_body], tiles(noise, 32)[in_body]
    assert spectrum_distance(simulated, real) < 0.1
    assert simulated.std() == pytest.approx(real.std(), rel=0.25)
    assert np.corrcoef(real.std((1, 2)), simulated.std((1, 2)))[0, 1] > 0.7
