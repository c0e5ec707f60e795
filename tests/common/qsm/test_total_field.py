"""Spoilt phase is corrected, or refused by its cause."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from common import Refusal
from common.filters.separable import gaussian
from common.qsm.background import remove_background
from common.qsm.echoes import Echoes
from common.qsm.field_units import units_per_ppm
from common.qsm.phase import wrapped
from common.qsm.scores import nrmse
from common.qsm.simulation.gradient_echo import ECHO_TIMES_S, simulate_echoes
from common.qsm.total_field import total_field
from support import coarse_brain

SPACING, B0 = (2.0, 2.0, 2.0), (0, 0, 1)


@pytest.fixture(scope="module")
def head():
    scan = coarse_brain()
    field, signal, mask = (
        torch.nn.functional.pad(part, [6] * 6) for part in (scan.field_ppm, scan.magnitude, scan.mask)
    )
    return field, mask, *simulate_echoes(field, signal, mask, SPACING, B0)


def outcome(head, spoil=lambda phases, _: phases, echoes=range(5), times_s=ECHO_TIMES_S):
    """The tissue field's NRMSE, and the warnings."""
    field, mask, phases, magnitudes = head
    spoilt = Echoes(wrapped(spoil(phases.clone(), magnitudes)), magnitudes, times_s).part(echoes)
    total = total_field("scan", spoilt, mask, SPACING)
    total_ppm, lone = total.frequency / units_per_ppm("rad/s", 3), len(spoilt.times_s) == 1
    tissue = remove_background(total_ppm, total.mask, total.mask, SPACING, B0, total.offset_axis, lone)
    return nrmse(tissue, field, total.mask), " ".join(total.warnings)


@pytest.fixture(scope="module")
def clean(head):
    error, warnings = outcome(head)
    assert error < 45
    assert not warnings
    return error


def fringe_line(echoes):
    def spoil(phases, _):
        x, y = torch.meshgrid(*map(torch.arange, phases.shape[1:3]), indexing="ij")
        phases[echoes] += torch.atan2(y - 45.4, x - 30.3)[..., None]
        return phases

    return spoil


def slice_offsets(phases, _):
    return phases + 3 * torch.randn(len(phases), 1, 1, phases.shape[3], generator=torch.Generator().manual_seed(0))


def bipolar(phases, _):
    phases[1::2] += 1 + 0.05 * torch.arange(phases.shape[1])[:, None, None]
    return phases


def interpolated(phases, _):
    return torch.from_numpy(np.stack([ndimage.shift(echo, (0.5, 0.3, 0), order=1) for echo in phases]))


def filtered(phases, magnitudes):
    signal = torch.polar(magnitudes, phases)
    return (signal / torch.complex(*gaussian(torch.stack([signal.real, signal.imag]), 14, SPACING))).angle()


@pytest.mark.parametrize(
    ("spoil", "echoes", "warning"),
    [
        (fringe_line([2]), range(5), "Echo 3 has an open fringe line"),
        (fringe_line([0]), range(5), "Echo 1 has an open fringe line"),
        (fringe_line(slice(None)), range(5), ""),
        (slice_offsets, range(5), "offset of its own"),
        (bipolar, range(5), ""),
        (lambda phases, _: phases - phases[0], range(5), ""),
        (lambda phases, _: phases, [2], ""),
    ],
)
def test_what_can_be_corrected_gives_nearly_the_clean_field(head, clean, spoil, echoes, warning):
    error, warnings = outcome(head, spoil, echoes)
    assert error < clean + 8
    assert warning in warnings
    assert bool(warning) == bool(warnings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spoil": fringe_line([1]), "echoes": [0, 1]}, "open fringe line"),
        ({"spoil": fringe_line([2]), "echoes": [2]}, "open fringe line"),
        ({"spoil": slice_offsets, "echoes": [2]}, "offset of its own"),
        ({"spoil": interpolated}, "interpolated"),
        ({"spoil": filtered}, "filtered SWI"),
        ({"times_s": (0.005, 0.011, 0.017, 0.04, 0.055)}, "does not fit the echo times"),
        ({"times_s": (0.005, 0.017, 0.02, 0.03, 0.04), "echoes": [0, 1]}, "does not fit the echo times"),
    ],
)
def test_the_rest_is_refused_by_its_cause(head, options, cause):
    with pytest.raises(Refusal, match=cause):
        outcome(head, **options)
