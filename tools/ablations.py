"""Test each paper's central claim on equal, short schedules: `python -m tools.ablations --data DIR --runs DIR`.

The runs are kept in `--runs`, so the same command resumes. All scores are on validation data.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fire

from common.case import mean_measurements
from common.console import describe_measurements

from .figures import denoisers, hccfcn, marcnn
from .figures.bench import Bench

_Study = Callable[[Bench], dict[str, Any]]
_ONE_RUN: dict[str, Any] = {"inferer#mirrors": []}
# Each bundle's data, its schedule, the study that scores it, and the options of each arm.
ABLATIONS: dict[str, tuple[str | None, dict[str, Any], _Study, dict[str, dict[str, Any]]]] = {
    "attunet": (
        "ldct",
        {"epochs": 3},
        denoisers.validation_patient,
        {arm: {"variant": None if arm == "default" else arm, **_ONE_RUN} for arm in ("default", "no_attention", "l1")},
    ),
    "marcnn": (
        None,
        {"epochs": 5, "cases_in_memory": 8},
        lambda bench: {"subject": marcnn.real_subject(bench, match_field=False)},
        {
            "field_split": {"channels": ["field", "high", "low"]},
            "field_alone": {"variant": "qsmnet"},
            "default": {},
            "no_split": {"variant": "no_split"},
        },
    ),
    "hccfcn": (
        "liver",
        {"epochs": 3},
        lambda bench: hccfcn.patients(bench, "validation"),
        {"default": {}, "stage_1": {"variant": "stage_1"}, "no_energy": {"variant": "no_energy"}},
    ),
    "edgan": (
        "ldct",
        {"epochs": 6},
        denoisers.validation_patient,
        {"default": {}, "no_noise_loss": {"variant": "no_noise_loss"}},
    ),
}


def main(*bundles: str, data: str, runs: str) -> None:
    for bundle in bundles or ABLATIONS:
        folder, schedule, study, arms = ABLATIONS[bundle]
        cases: dict[str, Any] = {"dataset_dir": folder and str(Path(data, folder)), "validate#dataset#data": []}
        for arm, options in arms.items():
            with tempfile.TemporaryDirectory() as scratch:
                bench = Bench(bundle, Path(data), Path(scratch), options)
                scores = study(bench.trained(Path(runs, f"{bundle}_{arm}"), **schedule, **cases))
            print(f"{bundle}, {arm}: {describe_measurements(mean_measurements(scores.values()))}", flush=True)


if __name__ == "__main__":
    fire.Fire(main)
