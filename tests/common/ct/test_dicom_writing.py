import numpy as np
from pydicom import Dataset, dcmread

from common.ct.dicom.derived_ct import write_derived_series
from common.ct.reading import read_ct
from support import PATIENT_ID, PATIENT_NAME, dciodvfy_errors, run_bundle, save, small_ct, write_series


def test_a_derived_slice_says_what_it_is_and_drops_what_is_stale(tmp_path):
    tags = {
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientName": "Müller^Ä",
        "LargestImagePixelValue": 9,
        "IconImageSequence": [Dataset()],
    }
    (file,) = write_series(tmp_path / "a", small_ct((20, 20, 1)), **tags)
    source = dcmread(file)
    source.private_block(0x0019, "maker", create=True).add_new(1, "LO", "private")
    source.save_as(file)
    (case,) = run_bundle("mdcnn", tmp_path / "out", dataset_dir=file)
    derived = dcmread(tmp_path / "out" / case["output"] / "00001.dcm")
    assert derived.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
    assert (derived.StudyInstanceUID, derived.FrameOfReferenceUID) == (
        source.StudyInstanceUID,
        source.FrameOfReferenceUID,
    )
    assert derived.SeriesInstanceUID != source.SeriesInstanceUID
    assert derived.SOPInstanceUID == derived.file_meta.MediaStorageSOPInstanceUID != source.SOPInstanceUID
    assert derived.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert "mdcnn 0.1.0" in derived.DerivationDescription
    assert "research use" in derived.SeriesDescription
    assert (derived.SpecificCharacterSet, derived.PatientName) == ("ISO_IR 100", "Müller^Ä")
    assert not [
        element
        for element in derived
        if element.is_private or element.keyword in ("LargestImagePixelValue", "IconImageSequence")
    ]


def test_values_are_rounded_and_clipped_never_wrapped(tmp_path):
    write_series(tmp_path / "a", small_ct((4, 1, 1)))
    write_derived_series(
        tmp_path / "b", np.array([-1100, -0.6, 0.6, 5000]).reshape(4, 1, 1), read_ct(tmp_path / "a"), "", ""
    )
    assert read_ct(tmp_path / "b").values.ravel().tolist() == [-1024, -1, 1, 3071]


def test_a_volume_file_becomes_a_valid_series_in_the_same_place(tmp_path, dicom_tools):
    affine = np.array([[-0.7, 0, 0, 9], [0, -0.8, 0, 8], [0, 0, 3, 7], [0, 0, 0, 1]])
    scan = save(tmp_path / "a.nii", small_ct(), affine)
    (case,) = run_bundle("mdcnn", tmp_path / "out", dataset_dir=scan, output_format="dicom", strength=0)
    series = read_ct(tmp_path / "out" / case["output"])
    assert np.array_equal(series.values, small_ct())
    assert np.allclose(series.affine_ras, affine)
    assert not dciodvfy_errors(tmp_path / "out" / case["output"] / "00001.dcm")


def test_names_and_header_text_stay_inside_dicom_results(tmp_path, capsys):
    for prefix in "ab":
        write_series(tmp_path / "scan", small_ct(), prefix=prefix, SeriesDescription="../../Secretname")
    cases = run_bundle("mdcnn", tmp_path / "out", dataset_dir=tmp_path / "scan", output_format="nifti")
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    everything = b"".join(bytes(path) + path.read_bytes() for path in files) + "".join(capsys.readouterr()).encode()
    assert len({case["output"] for case in cases}) == 2
    assert PATIENT_NAME[:10].encode() not in everything
    assert PATIENT_ID.encode() not in everything


def test_a_true_enhanced_ct_becomes_a_valid_classic_series(data, tmp_path, dicom_tools):
    source = dcmread(next((data / "formats" / "enhanced_perfusion_map").iterdir()))
    source.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence[0].RescaleType = "HU"
    source.save_as(tmp_path / "a.dcm")
    scan = read_ct(tmp_path / "a.dcm")
    write_derived_series(tmp_path / "out", scan.values, scan, "", "")
    assert (scan.values.min(), scan.values.max(), scan.spacing_mm[2]) == (-1024, 172, 10)
    assert np.array_equal(read_ct(tmp_path / "out").values, scan.values)
    assert not dciodvfy_errors(tmp_path / "out" / "00001.dcm") - dciodvfy_errors(tmp_path / "a.dcm")
