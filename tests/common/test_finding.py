"""Finding takes time in proportion to the files. Calls are counted, since a clock would make this unsteady."""

import cProfile
import pstats

import pytest

from common.denoising.find_pairs import with_full_doses
from common.qsm.find_fields import find_fields


def calls(work, folder):
    with cProfile.Profile() as profile:
        found = work(folder)
    return len(found), pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("work", "endings"),
    [
        (with_full_doses, ("low", "full")),
        (lambda folder: find_fields(folder, None, None, mask=None, magnitude=None), ("field", "mask")),
        (lambda folder: find_fields(folder, None, None), ("gre_e1", "gre_e1_ph")),
    ],
)
def test_ten_times_the_files_cost_at_most_twelve_times_as_much(tmp_path, work, endings):
    for count in (20, 200):
        (tmp_path / str(count)).mkdir()
        for name in (f"p{number}_{ending}.nii" for number in range(count) for ending in endings):
            (tmp_path / str(count) / name).touch()
    work(tmp_path / "20")
    (few, little), (many, much) = calls(work, tmp_path / "20"), calls(work, tmp_path / "200")
    assert (few, many) == (20, 200)
    assert much <= 12 * little
