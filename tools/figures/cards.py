"""The tables of the model cards."""

from collections.abc import Callable

from ..pages import Rows, rows_of
from . import denoisers, hccfcn, heads, marcnn
from .bench import Bench


def _denoised_patient(bench: Bench) -> Rows:
    columns = {
        "PSNR, dB": ("psnr_db", ".2f"),
        "SSIM": ("ssim", ".3f"),
        "RMSE, HU": ("rmse_hu", ".1f"),
        "VIF": ("vif", ".3f"),
        "IFC": ("ifc", ".2f"),
        "Lung PSNR": ("lung_psnr_db", ".1f"),
        "Bone PSNR": ("bone_psnr_db", ".1f"),
        "Bias, HU": ("bias_hu", "+.2f"),
        "Noise SD": ("noise_ratio", ".2f"),
        "Lesion contrast": ("lesion_contrast_kept", ".2f"),
    }
    figures = {}
    for series, scores in denoisers.held_out_patient(bench).items():
        figures[series] = scores
        figures[f"{series}, input"] = {key[6:]: value for key, value in scores.items() if key.startswith("input_")}
    return rows_of(figures, columns)


def _denoised_phantom(bench: Bench) -> Rows:
    scores = denoisers.phantom(bench)
    columns = {
        "d', matched filter": ("d_prime_npw", ".2f"),
        "d', Hotelling": ("d_prime_cho", ".2f"),
        "TTF50 at 40 HU, 1/mm": ("ttf50_low_contrast", ".2f"),
        "at 900 HU": ("ttf50_high_contrast", ".2f"),
        "Bias, HU": ("bias_hu", "+.2f"),
        "Change without noise, HU RMS": ("noise_free_change_hu", ".2f"),
    }
    given = {key[6:]: value for key, value in scores.items() if key.startswith("input_")}
    return rows_of({bench.bundle: scores, "Input": given}, columns)


_LIVER_COLUMNS = {
    "Dice": ("dice", ".4f"),
    "Surface Dice": ("surface_dice", ".2f"),
    "HD95, mm": ("hd95_mm", ".1f"),
    "Volume error, %": ("volume_error_percent", ".1f"),
}


def _livers(bench: Bench) -> Rows:
    patients = hccfcn.patients(bench)
    columns = {
        "Tumour Dice": ("tumour_dice", ".2f"),
        "Lesions of 1 ml": ("lesions_labelled", "d"),
        "Found": ("lesions_found", "d"),
        "False tumour, ml": ("false_tumour_ml", ".1f"),
        "Fat error, HU": ("fat_error_hu", ".1f"),
    }
    return rows_of(patients | {"All": hccfcn.summary(patients)}, _LIVER_COLUMNS | columns)


def _changed_livers(bench: Bench) -> Rows:
    return rows_of(hccfcn.changed_scan(bench), _LIVER_COLUMNS)


def _heads(bench: Bench) -> Rows:
    figures = heads.extracted(bench) | {f"{name}, the map": one for name, one in heads.from_dicom(bench).items()}
    columns = {"Deep brain kept": ("deep_kept", ".2%"), "Far outside": ("far_outside", ".2%")}
    return rows_of(figures, {"Dice": ("dice", ".3f"), **columns})


def _surface_bleed(bench: Bench) -> Rows:
    columns = {"Share in the map": ("kept", ".0%"), "Its core, ppm": ("core_ppm", ".2f")}
    return rows_of({"marcnn": marcnn.surface_bleed(bench)}, columns)


def _no_livers(bench: Bench) -> Rows:
    return [{"": "Found, ml", **{name: f"{found_ml:.0f}" for name, found_ml in hccfcn.without_liver(bench).items()}}]


def _brain(bench: Bench) -> Rows:
    columns = {
        "NRMSE": ("nrmse", ".1f"),
        "HFEN": ("hfen", ".1f"),
        "XSIM": ("xsim", ".2f"),
        "PSNR": ("psnr_db", ".1f"),
        "SSIM": ("ssim", ".2f"),
        "Slope": ("deep_grey_slope", ".2f"),
        "Kept": ("strong_sources_kept", ".2f"),
    }
    return rows_of(marcnn.alternatives(bench), columns)


def _bleed(bench: Bench) -> Rows:
    columns = {"Its core, ppm": ("core_ppm", ".2f"), "RMS change in the 10 mm around, ppm": ("around_rms_ppm", ".3f")}
    return rows_of(marcnn.haemorrhage(bench), columns)


def _grids(bench: Bench) -> Rows:
    return rows_of(marcnn.other_grids(bench), {"marcnn": ("marcnn", ".1f"), "TKD at its best": ("tkd", ".1f")})


def _cylinders(bench: Bench) -> Rows:
    return rows_of(
        marcnn.qsm_forward_phantom(bench), {"Correlation": ("correlation", ".2f"), "Slope": ("slope", ".2f")}
    )


def _echoes(bench: Bench) -> Rows:
    columns = {
        "NRMSE": ("nrmse", ".1f"),
        "From the field itself": ("nrmse_from_field", ".1f"),
        "Brain kept": ("brain_kept", ".0%"),
        "Inconsistent": ("inconsistent", ".2%"),
    }
    return rows_of({"Five echoes": marcnn.from_phase(bench), "Real crop": marcnn.real_echoes(bench)}, columns)


TABLES: dict[str, dict[str, Callable[[Bench], Rows]]] = {
    **{name: {"patient": _denoised_patient, "phantom": _denoised_phantom} for name in denoisers.DENOISERS},
    "hccfcn": {"patients": _livers, "changed": _changed_livers, "without_liver": _no_livers},
    "marcnn": {
        "subject": _brain,
        "bleed": _bleed,
        "grids": _grids,
        "cylinders": _cylinders,
        "echoes": _echoes,
        "heads": _heads,
        "surface_bleed": _surface_bleed,
    },
}
