import gzip

import itk
import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from common import Refusal
from common.ct.reading import read_ct, slice_axis
from common.errors import NotAScan
from common.formats.nifti import read_nifti, write_nifti
from common.formats.volume import on_grid_of
from common.geometry import Reorientation
from support import restored, run_bundle, save, small_ct

OBLIQUE = from_matvec(Rotation.from_euler("xz", (12, -20), degrees=True).as_matrix() * (-0.7, 0.8, 3), (10, -20, 30))
ORDERS, SIGNS = st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3)


@given(ORDERS, SIGNS)
def test_reorientation_is_nibabels_and_can_be_undone(order, signs):
    image = restored(nibabel.Nifti1Image(small_ct((5, 4, 3)), OBLIQUE), order, signs)
    values, canonical = torch.from_numpy(np.asarray(image.dataobj).copy()), nibabel.as_closest_canonical(image)
    turn = Reorientation.to_ras(image.affine)
    assert np.array_equal(turn.apply(values), canonical.dataobj)
    assert np.allclose(turn.affine(image.affine, image.shape), canonical.affine)
    assert torch.equal(turn.inverse().apply(turn.apply(values)), values)


@given(ORDERS, SIGNS)
def test_a_companion_stored_another_way_lands_on_the_same_voxels(tmp_path_factory, order, signs):
    folder, image = tmp_path_factory.mktemp("grids"), nibabel.Nifti1Image(small_ct(), OBLIQUE)
    nibabel.save(image, folder / "a.nii")
    nibabel.save(restored(image, order, signs), folder / "b.nii")
    other = read_nifti(folder / "b.nii")
    assert np.array_equal(on_grid_of(read_nifti(folder / "a.nii"), other), small_ct())
    assert slice_axis(other) == order[2]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", [">i2", "<i4", "<f8"])
def test_a_result_keeps_both_transforms_and_none_of_the_text(tmp_path, kind, dtype):
    image = kind(small_ct().astype(dtype), None, kind.header_class(endianness=dtype[0]), dtype=dtype)
    image.set_qform(OBLIQUE, 1)
    image.set_sform(OBLIQUE + np.eye(4, k=3), 4)
    image.header["aux_file"] = b"a name"
    nibabel.save(image, tmp_path / "a.nii.gz")
    scan = read_nifti(tmp_path / "a.nii.gz")
    write_nifti(tmp_path / "b.nii.gz", scan.values, scan, "")
    written = nibabel.load(tmp_path / "b.nii.gz")
    assert np.array_equal(written.dataobj, small_ct())
    assert (written.header["qform_code"], written.header["sform_code"], written.header["aux_file"]) == (1, 4, b"")
    assert np.allclose(written.get_qform(), OBLIQUE, atol=1e-5)
    assert np.allclose(written.get_sform(), image.get_sform())


def with_header(block, **fields):
    header = nibabel.Nifti1Header(block[:348])
    for key, value in fields.items():
        header[key] = value
    return header.binaryblock + block[348:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda block: gzip.compress(block)[:-400], "truncated"),
        (lambda block: gzip.compress(block)[:-8] + bytes(8), "damaged"),
        (lambda block: gzip.compress(block[:-400]), "truncated"),
        (lambda block: b"", "not a NIfTI"),
        (lambda block: gzip.compress(with_header(block, dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])), "too large"),
        (lambda block: gzip.compress(with_header(block, dim=[3, 1000, 1000, 1000, 1, 1, 1, 1])), "too small for"),
        (lambda block: gzip.compress(with_header(block, dim=[4, 40, 36, 1, 3, 1, 1, 1])), "4D"),
        (lambda block: gzip.compress(with_header(block, srow_z=[0, 0, 1e-6, 0])), "spacing"),
        (
            lambda block: gzip.compress(
                with_header(block, sform_code=0, qform_code=1, pixdim=[1, 1, 0, 1, 1, 1, 1, 1])
            ),
            "spacing",
        ),
    ],
)
def test_a_damaged_nifti_is_refused_by_its_cause(tmp_path, damage, cause):
    (tmp_path / "a.nii.gz").write_bytes(damage(nibabel.Nifti1Image(small_ct(), np.eye(4)).to_bytes()))
    with pytest.raises(Refusal, match=rf"a\.nii\.gz.*{cause}"):
        read_ct(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda hu: hu + 1024, "offset of -1024"),
        (lambda hu: hu + 1000 + 30 * np.sin(hu), "offset of -1024"),
        (lambda hu: np.where(np.indices(hu.shape)[0] < 3, -2000, hu + 1024), "offset of -1024"),
        (lambda hu: hu - 1024, "twice"),
        (lambda hu: np.round((hu.clip(-160, 240) + 160) * 255 / 400), "0..255"),
        (lambda hu: (hu - hu.mean()) / hu.std(), "normalised"),
        (lambda hu: np.abs(hu + 1000) * 0.4, "MRI"),
        (lambda hu: hu * 997 % 8192 - 4096, "phase"),
        (lambda hu: np.where(hu > 300, np.nan, hu), "NaN"),
    ],
)
def test_values_that_are_not_hu_are_refused_by_their_likely_cause(tmp_path, change, cause):
    with pytest.raises(Refusal, match=cause):
        read_ct(save(tmp_path / "a.nii", change(small_ct().astype(np.float32)).astype(np.float32)))


@pytest.mark.parametrize("window", [(-160, 240), (-125, 275), (-17, 201), (-1000, 400)])
def test_a_scan_clipped_to_a_window_is_still_hu(tmp_path, window):
    assert read_ct(save(tmp_path / "a.nii", small_ct().clip(*window))).values.min() == window[0]


@pytest.mark.parametrize("value", [0, 1, 255])
def test_a_label_map_is_no_scan(tmp_path, value):
    with pytest.raises(NotAScan):
        read_ct(save(tmp_path / "a.nii", ((small_ct() > -500) * value).astype(np.uint8)))


@pytest.mark.parametrize(
    ("suffix", "written"), [(".nrrd", ".nrrd"), (".nhdr", ".nrrd"), (".mha", ".mha"), (".mhd", ".mha")]
)
def test_nrrd_and_metaimage_go_in_and_out_as_nifti_does(tmp_path, suffix, written):
    source = itk.imread(save(tmp_path / "a.nii", small_ct(), OBLIQUE), imageio=itk.NiftiImageIO.New())
    (tmp_path / "scans").mkdir()
    io = (itk.NrrdImageIO if written == ".nrrd" else itk.MetaImageIO).New()
    itk.imwrite(source, tmp_path / "scans" / f"b{suffix}", imageio=io)
    (expected,) = run_bundle("mdcnn", tmp_path / "out", dataset_dir=tmp_path / "a.nii")
    (case,) = run_bundle("mdcnn", tmp_path / "out", dataset_dir=tmp_path / "scans")
    assert case["output"] == f"b_denoised{written}"
    denoised = itk.imread(tmp_path / "out" / case["output"], imageio=type(io).New())
    assert np.array_equal(itk.array_from_image(denoised).T, nibabel.load(tmp_path / "out" / expected["output"]).dataobj)
    assert np.allclose(read_ct(tmp_path / "out" / case["output"]).affine_ras, OBLIQUE, atol=1e-4)
    for key in ("origin", "spacing", "direction"):
        assert np.allclose(denoised[key], source[key], atol=1e-5)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("lost", [40, 2000])
def test_a_truncated_nrrd_or_metaimage_is_refused(tmp_path, suffix, compression, lost):
    path, io = tmp_path / f"a{suffix}", (itk.NrrdImageIO if suffix == ".nrrd" else itk.MetaImageIO).New()
    itk.imwrite(itk.image_from_array(small_ct().T.copy()), path, compression, imageio=io)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(Refusal, match="truncated"):
        read_ct(path)
