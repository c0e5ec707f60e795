"""The tables of docs/benchmarks.md."""

import os
import shutil
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

from common.catalogue import config_files

from ..figures.bench import Bench
from ..figures.denoisers import DENOISERS
from ..figures.marcnn import write_echoes
from ..label_server import label_server
from ..pages import Rows
from . import baselines
from .inputs import DICOM, JPEG_2000, NIFTI, Inputs
from .measuring import STAGE_NAMES, Cost, apart, cost_of

_SLICE, _BRAIN, _ABDOMEN = (512, 512), (128, 160, 128), (144, 144, 64)
# The papers' own networks take minutes on a whole input, so they get a part.
_PAPER_PARTS = {
    "mdcnn": (256, 256),
    "attunet": (96, 96),
    "edgan": (256, 256),
    "hccfcn": (256, 256, 1),
    "marcnn": (64, 64, 64),
}


class Benchmark:
    """Each method in `TABLES` gives one table's rows. A run that two of them need is made once."""

    TABLES = ("runs", "against_red_cnn", "networks", "parts", "monai_label", "cores", "sizes")

    def __init__(self, inputs: Inputs, label_app: Path | None) -> None:
        self.inputs, self.label_app = inputs, label_app
        self.cost = cache(self._cost)

    def _cost(self, bundle: str, scan: Path, interface: str = "run", cores: int = 1, **options: Any) -> Cost:
        output_dir = self.inputs.scratch / "output"
        options |= {"output_dir": str(output_dir)} if interface == "run" else {}
        cost = apart(partial(cost_of, interface, bundle, str(scan), options), cores)
        shutil.rmtree(output_dir, ignore_errors=True)
        return cost

    def _row(self, bundle: str, label: str, scan: Path, **options: Any) -> dict[str, object]:
        cost = self.cost(bundle, scan, **options)
        return {
            "Bundle": bundle,
            "Input": ", ".join([label, *(f"`{value}`" for value in options.values())]),
            "Wall s": f"{cost.wall_s:.1f}",
            "Core-s": f"**{cost.core_s:.1f}**",
            "GB": f"{cost.peak_gb:.2f}",
            **{stage: f"{cost.stages_s.get(stage, 0):.2f}" for stage in STAGE_NAMES},
        }

    def runs(self) -> Rows:
        rows = []
        for bundle, make, (small, usual, large), compared in (
            *((name, self.inputs.low_dose, (3, 30, 300), DICOM) for name in DENOISERS),
            ("hccfcn", self.inputs.abdomen, (30, 300, 3000), NIFTI),
        ):
            for slices, kind in (
                (small, compared),
                (usual, DICOM),
                (usual, JPEG_2000),
                (usual, NIFTI),
                (large, compared),
            ):
                rows.append(self._row(bundle, f"{slices} slices, {kind}", make(slices, kind)))
            for options in ({"interface": "predict"}, {"precision": "float32"}):
                rows.append(self._row(bundle, f"{usual} slices, {compared}", make(usual, compared), **options))
        rows += [self._row("marcnn", f"{side}³ field", self.inputs.brain(side)) for side in (80, 160, 320)]
        for options in ({"interface": "predict"}, {"precision": "float32"}, {"method": "ilsqr"}, {"method": "medi"}):
            rows.append(self._row("marcnn", "160³ field", self.inputs.brain(160), **options))
        echoes = write_echoes(Bench("marcnn", self.inputs.data, self.inputs.scratch))
        return [*rows, self._row("marcnn", "160³ phase, five echoes", echoes)]

    def against_red_cnn(self) -> Rows:
        _, theirs_s = apart(partial(baselines.network_cost, "mdcnn", "red_cnn", _SLICE, None))
        rows = [{"": "RED-CNN's network alone, in plain float32 torch", "Core-s a slice": f"{theirs_s:.2f}"}]
        for bundle in DENOISERS:
            for slices, options in ((300, {}), (30, {"precision": "float32"})):
                ours_s = self.cost(bundle, self.inputs.low_dose(slices, DICOM), **options).core_s / slices
                label = f"{bundle}, whole run on {slices} slices, {options.get('precision', 'bfloat16')}"
                rows.append({"": label, "Core-s a slice": f"{ours_s:.3f}", "Times as fast": f"{theirs_s / ours_s:.1f}"})
        return rows

    def networks(self) -> Rows:
        precisions = ("bfloat16", "float32")
        limits = {
            f"GFLOP/s, {kind}": f"{apart(partial(baselines.matrix_product_gflops, kind)):.0f}" for kind in precisions
        }
        rows: list[dict[str, object]] = [{"": "Matrix product", "Input": "2048²", "GFLOP": 17, **limits}]
        for bundle, size in (*((name, _SLICE) for name in DENOISERS), ("hccfcn", _ABDOMEN), ("marcnn", _BRAIN)):
            for variant, part, kinds in ((None, size, precisions), ("paper", _PAPER_PARTS[bundle], (None,))):
                costs = {kind: apart(partial(baselines.network_cost, bundle, variant, part, kind)) for kind in kinds}
                rows.append(
                    {
                        "": f"{bundle}, `paper`, in plain torch" if variant else bundle,
                        "Input": " x ".join(map(str, part)),
                        "GFLOP": f"{costs[kinds[0]][0]:.0f}",
                        **{
                            f"GFLOP/s, {kind or 'float32'}": f"{work / took:.0f}"
                            for kind, (work, took) in costs.items()
                        },
                    }
                )
        return rows

    def parts(self) -> Rows:
        def file_ms(bundle: str, scan: Path, slices: int) -> float:
            stages_s = self.cost(bundle, scan).stages_s
            return 1000 * (stages_s["Read"] + stages_s["Write"]) / slices

        packed = self.inputs.abdomen(300, JPEG_2000)
        figures = {
            "Reading and writing a DICOM slice, core-ms": (file_ms("mdcnn", self.inputs.low_dose(300, DICOM), 300),),
            "The same in gzipped NIfTI": (file_ms("mdcnn", self.inputs.low_dose(30, NIFTI), 30),),
            "Reading 300 JPEG 2000 slices, core-s, beside the codec alone": (
                self.cost("hccfcn", packed).stages_s["Read"],
                apart(partial(baselines.codec_seconds, packed)),
            ),
            "The vein mask of 160³, core-s, beside scikit-image's Frangi filter": apart(
                partial(baselines.frangi_seconds, self.inputs.brain(160))
            ),
        }
        return [
            {"": label, **{key: f"{value:.2f}" for key, value in zip(("Ours", "Theirs"), values, strict=False)}}
            for label, values in figures.items()
        ]

    def monai_label(self) -> Rows:
        scans = {slices: self.inputs.abdomen(slices, NIFTI) for slices in (30, 300, 3000)}
        rows = []
        with label_server(self.label_app or self.inputs.scratch / "label", scans[30].parent) as server:
            process = Path("/proc", str(server.pid))

            def core_s() -> float:
                return sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

            for slices, scan in scans.items():
                started, used = time.perf_counter(), core_s()
                _, reply = server.infer(scan.name.removesuffix(".nii.gz"), self.inputs.scratch)
                peak_kb = (process / "status").read_text().split("VmHWM:")[1].split()[0]
                rows.append(
                    {
                        "Slices": slices,
                        "Wall s": f"{time.perf_counter() - started:.1f}",
                        "Core-s": f"{core_s() - used:.1f}",
                        "GB": f"{int(peak_kb) * 1024 / 1e9:.2f}",
                        **{stage.title(): reply["latencies"][stage] for stage in ("pre", "infer", "post", "write")},
                    }
                )
        return rows

    def _two_ranks_s(self, *arguments: str) -> float:
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nproc_per_node=2",
            "--rdzv_backend=c10d",
            "--rdzv_endpoint=127.0.0.1:0",
        ]
        started = time.perf_counter()
        subprocess.run([sys.executable, *torchrun, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    def cores(self) -> Rows:
        importing_s = self._two_ranks_s("--no-python", sys.executable, "-c", "import monai")
        rows = []
        for bundle, label, scan in (
            ("mdcnn", "30 DICOM slices", self.inputs.low_dose(30, DICOM)),
            ("hccfcn", "300 NIfTI slices", self.inputs.abdomen(300, NIFTI)),
            ("marcnn", "160³", self.inputs.brain(160).parent),
        ):
            cohort, output_dir = self.inputs.cohort(scan, 8), self.inputs.scratch / f"ranks_{bundle}"
            one_s, two_s = (self.cost(bundle, cohort, cores=cores).wall_s for cores in (1, 2))
            options = [f"--config_file={config_files(bundle, 'inference')}", f"--dataset_dir={cohort}"]
            ranks_s = (
                self._two_ranks_s("-m", "monai.bundle", "run", *options, f"--output_dir={output_dir}") - importing_s
            )
            rows.append(
                {
                    "Eight cases of": f"{bundle}, {label}",
                    "One core, s": f"{one_s:.1f}",
                    "Two cores": f"{one_s / two_s:.2f} x",
                    "Two ranks of `torchrun`": f"{one_s / ranks_s:.2f} x",
                }
            )
        return rows

    def sizes(self) -> Rows:
        small = self.inputs.abdomen(8, NIFTI, side=128)
        runs = (
            ("edgan", "512 x 512 x 3000", self.inputs.abdomen(3000, NIFTI)),
            ("attunet", "1024 x 1024 x 6", self.inputs.abdomen(6, NIFTI, side=1024)),
            ("hccfcn", "1024 x 1024 x 300", self.inputs.abdomen(300, NIFTI, side=1024)),
            *(("mdcnn", f"{count} cases of 128 x 128 x 8", self.inputs.cohort(small, count)) for count in (20, 200)),
        )
        rows = [self._row(*run, cores=2) | {"Input": run[1]} for run in runs]
        return [{key: row[key] for key in ("Bundle", "Input", "Wall s", "GB")} for row in rows]
