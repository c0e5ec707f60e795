import numpy as np
import pytest
import qsm_forward
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.filters.separable import gaussian
from common.physics.closed_form import closed_form_l2, match_field, tkd
from common.physics.dipole import forward_field
from common.physics.gradients import gradient, gradient_adjoint
from common.physics.ilsqr import ilsqr
from common.qsm.field_split import split_field
from common.qsm.field_units import units_per_ppm
from common.qsm.scores import nrmse

GEOMETRIES = [((1, 1, 1), (0, 0, 1)), ((0.8, 0.8, 1.6), (0, 0, 1)), ((1, 1.2, 0.9), (0.36, 0.48, 0.8))]


def positions(shape, spacing):
    axes = [(torch.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing, strict=True)]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def blobs(shape, spacing):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return (gaussian(noise, 2, spacing) > 0.03) * (positions(shape, spacing).norm(dim=0) < 12) * 0.1


@pytest.mark.parametrize(("spacing", "b0"), GEOMETRIES)
def test_a_spheres_field_is_the_analytic_one(spacing, b0):
    position = positions((64, 64, 48), spacing)
    radius = position.norm(dim=0)
    sphere = (0.5 + 8 - radius).clamp(0, 1)
    cosine = torch.tensordot(torch.tensor(b0).float(), position, 1) / radius
    analytic = sphere.sum() * np.prod(spacing) * (3 * cosine**2 - 1) / (4 * np.pi * radius**3)
    field, shell = forward_field(sphere, spacing, b0), (radius > 11) & (radius < 20)
    assert (field - analytic)[shell].norm() < 0.04 * analytic[shell].norm()
    assert field[radius < 5].square().mean().sqrt() < 0.015


# qsm-forward 0.32 swaps the first two voxel sizes, so here they are equal.
@pytest.mark.parametrize(("spacing", "b0"), [*GEOMETRIES[:2], ((1.2, 1.2, 0.9), (0.36, 0.48, 0.8))])
def test_the_field_is_qsm_forwards(spacing, b0):
    chi = gaussian(blobs((40, 36, 30), spacing), 1, spacing)
    theirs = torch.tensor(qsm_forward.generate_field(chi.numpy(), voxel_size=list(spacing), B0_dir=list(b0))).float()
    assert nrmse(forward_field(chi, spacing, b0), theirs, torch.ones_like(chi, dtype=bool)) < 0.5


@given(st.tuples(*[st.integers(2, 9)] * 3), st.tuples(*[st.floats(0.4, 3)] * 3))
def test_the_gradient_and_the_dipole_have_their_adjoints(shape, spacing):
    torch.manual_seed(0)
    x, y, vectors = torch.randn(shape), torch.randn(shape), torch.randn(3, *shape)
    assert abs((gradient(x, spacing) * vectors).sum() - (x * gradient_adjoint(vectors, spacing)).sum()) < 1e-3
    assert abs((forward_field(x, spacing) * y).sum() - (x * forward_field(y, spacing)).sum()) < 1e-3


@pytest.mark.parametrize(("spacing", "b0"), GEOMETRIES)
def test_each_inversion_recovers_a_clean_field(spacing, b0):
    chi = blobs((51, 48, 45), spacing)
    field, mask = forward_field(chi, spacing, b0), torch.ones_like(chi, dtype=bool)
    assert nrmse(tkd(field, spacing, b0, 0.1), chi, mask) < 35
    assert nrmse(closed_form_l2(field, spacing, b0, [(0, 0.001)])[0], chi, mask) < 35
    assert nrmse(ilsqr(field, mask, spacing, b0), chi, mask) < 50
    assert nrmse(tkd(field, spacing, (1, 0, 0)), chi, mask) > 100


def test_matching_the_field_keeps_a_right_map_and_mends_a_shrunken_one():
    chi, spacing = blobs((48, 48, 48), (1, 1, 1)), (1, 1, 1)
    field, mask = forward_field(chi, spacing), torch.ones_like(chi, dtype=bool)
    assert nrmse(match_field(chi, field, spacing), chi, mask) < 4
    assert nrmse(match_field(chi / 2, field, spacing), chi, mask) < 43


def test_the_split_puts_strong_sources_and_veins_in_the_high_part():
    field, rough = torch.tensor([1.0, 2, 3, 4]), torch.tensor([0.2, -0.2, 0, 0])
    veins = torch.tensor([False, False, True, False])
    assert [part.tolist() for part in split_field(field, rough, veins)] == [[1, 2, 3, 0], [0, 0, 0, 4]]
    assert split_field(field, rough, signed=True)[0].tolist() == [1, 0, 0, 0]


def test_a_ppm_at_3_tesla():
    assert units_per_ppm("Hz", 3) == pytest.approx(127.73, abs=0.01)
    assert units_per_ppm("rad", 3, 0.025) == pytest.approx(20.06, abs=0.01)
