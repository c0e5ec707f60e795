"""The evaluator of every bundle's inference.json."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from ignite.engine import Engine
from monai.data import Dataset
from torch import nn
from tqdm import tqdm

from ..case import finite
from ..console import describe_measurements, progress_bar, say
from ..errors import NotAScan, Refusal, causes, find_refusal, one_line
from ..options import flag
from .evaluator import CaseEvaluator
from .hardware import on_device
from .heap import reusing_memory
from .inputs import CaseInput, file_digest
from .ledger import Record
from .output_folder import OutputFolder
from .report import DONE, UNDONE, Report, new_entry
from .sharing import Workers
from .weights import load_weights
from .writer import Writer

_CASES_PRINTED = 10
_REPORT_INTERVAL_S = 5


class Runner(CaseEvaluator):
    """Loads, infers and writes each case inside one `try`, and reports on them all.

    `run` returns the report's cases. It ends in a `Refusal` if any case was refused or failed, or none was done.
    """

    def __init__(
        self,
        bundle_root: str,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        weights: str | Path | None,
        inferer: Callable[..., Any],
        postprocessing: Callable[..., Any],
        writer: Writer,
        output_dir: str | Path,
        overwrite: object,
        settings: Mapping[str, Any],
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(device, dataset, network, inferer, postprocessing, val_handlers)
        self.writer, self.output_dir, self.overwrite = writer, Path(str(output_dir)), flag("overwrite", overwrite)
        load_weights(network, weights)
        on_device(network, self.state.device)
        metadata = json.loads(Path(bundle_root, "configs", "metadata.json").read_bytes())
        recipe = {
            "bundle": metadata["name"],
            "version": metadata["version"],
            "weights_sha256": file_digest(Path(str(weights))),
            "settings": dict(settings),
        }
        self._recipe = " ".join(
            (metadata["name"], metadata["version"], recipe["weights_sha256"], settings["config_sha256"])
        )
        self._heading = {**recipe, "device": str(self.state.device), "precision": self.precision}

    def run(self, global_epoch: int = 1) -> list[dict[str, Any]]:  # type: ignore[override]
        self._inputs = [CaseInput.of(case) for case in self.dataset.data]
        if not self._inputs:
            raise Refusal("There are no cases to run. Give --dataset_dir a scan, or a folder of them.")
        if any("phantom" in case for case in self.dataset.data):
            say(
                f"No input was given, so {self._heading['bundle']} runs on a generated phantom "
                "and is scored against its truth."
            )
        files = [file.resolve() for case in self._inputs for file in case.files]
        self._workers = Workers()
        self._folder = OutputFolder(self.output_dir, self.overwrite, files, self._workers.own)
        self._report = Report(self.output_dir, self._heading)
        if not self.overwrite:
            self._report.refuse_to_replace_another(self.writer.summaries)
        with (
            self._workers.holding(self._folder, [case.name for case in self._inputs]),
            progress_bar(self._heading["bundle"], len(self._inputs), "case") as self._bar,
            reusing_memory(),
        ):
            self._reported_at = time.monotonic()
            try:
                super().run(global_epoch)
                self._report.cases = self._workers.in_turn(self._report.cases)
            finally:
                self._write_report()
        if self._workers.own == 0:
            self._conclude()
        return self._report.cases

    def _claim(self, index: int) -> str:
        if problem := self.dataset.data[index].get("problem"):
            raise problem
        given = self._inputs[index]
        return self._folder.claim(partial(self.writer.stem, given.name), given.source, given.content_digest)

    def _iteration(self, engine: Engine, batchdata: Any) -> dict[str, Any]:
        self._bar.update(batchdata - self._bar.n)
        if not self._workers.takes(batchdata):
            with suppress(Refusal):
                self._claim(batchdata)
            return {}
        started, entry = time.monotonic(), new_entry(self._inputs[batchdata].shown)
        try:
            self._process(batchdata, entry, started)
        except Exception as error:
            entry.update(self._verdict(error, entry["input"]), output=None, preview=None, measurements={})
        entry["seconds"] = round(time.monotonic() - started, 3)
        self._report.cases.append(entry)
        self._measurements.append(entry["measurements"])
        self._print(entry)
        if time.monotonic() - self._reported_at > _REPORT_INTERVAL_S:
            self._write_report()
        return entry

    def _process(self, index: int, entry: dict[str, Any], started: float) -> None:
        stem, given = self._claim(index), self._inputs[index]
        content = given.content_digest()
        if done := self._folder.finished(stem, content, self._recipe):
            entry.update(done.entry, input=given.shown, status="skipped")
            return
        case = self.predict(index)
        case["made_by"] = f"tomobundles {self._heading['bundle']} {self._heading['version']}"
        output, preview = self.writer.write(case, self._folder.stage(stem))
        entry.update(
            status="ok",
            warnings=case["warnings"],
            output=str(PurePosixPath(stem).with_name(output.name)),
            preview=str(PurePosixPath(stem).with_name(preview.name)),
            seconds=round(time.monotonic() - started, 3),
            measurements=finite(case["measurements"]),
        )
        self._folder.commit(Record(stem, given.source, content, self._recipe, {}, dict(entry)))

    def _verdict(self, error: Exception, shown: str) -> dict[str, str]:
        if refusal := find_refusal(error):
            beside_scans = isinstance(refusal, NotAScan) and len(self._inputs) > 1
            return {"status": "ignored" if beside_scans else "refused", "message": str(refusal)}
        *_, cause = causes(error)
        if isinstance(cause, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(cause):
            return {"status": "refused", "message": f"{shown} needs more memory than there is. Crop it, or split it."}
        return {"status": "failed", "message": f"{shown} failed with {type(cause).__name__}: {one_line(cause)}."}

    def _print(self, entry: Mapping[str, Any]) -> None:
        if len(self._inputs) > _CASES_PRINTED or entry["status"] in UNDONE:
            return
        if entry["status"] == "ignored":
            tqdm.write(f"ignored: {entry['message']}")
            return
        state = "already done" if entry["status"] == "skipped" else f"{entry['seconds']:.1f} s"
        lines = [
            f"{entry['input']} -> {self.output_dir / entry['output']} ({state})",
            describe_measurements(entry["measurements"]),
        ]
        tqdm.write("\n  ".join(filter(None, lines + [f"warning: {warning}" for warning in entry["warnings"]])))

    def _write_report(self) -> None:
        if self._workers.own > 0:
            return
        earlier = self._folder.earlier_entries()
        try:
            self._report.write(earlier)
            self.writer.summarise(self._report.cases + earlier, self.output_dir)
        except OSError as error:
            raise Refusal(
                f"{self._report.path} cannot be written ({error.strerror}). Make room, and run again."
            ) from None
        self._reported_at = time.monotonic()

    def _conclude(self) -> None:
        cases = self._report.cases
        if sum(case["status"] in DONE for case in cases) > 1:
            tqdm.write(f"Means: {describe_measurements(self._report.means())}")
        warned = sum(bool(case["warnings"]) for case in cases)
        tqdm.write(
            f"{self._report.counts()}{f'; {warned} with warnings' if warned else ''}. Report: {self._report.path}"
        )
        messages = [case["message"] for case in cases if case["status"] in UNDONE]
        if not messages and not any(case["status"] in DONE for case in cases):
            messages = ["None of the inputs is a scan for this bundle.", cases[0]["message"]]
        if len(messages) > _CASES_PRINTED:
            messages[_CASES_PRINTED:] = [f"... and {len(messages) - _CASES_PRINTED} more, in {self._report.path}"]
        if messages:
            raise Refusal("\n".join(messages))
