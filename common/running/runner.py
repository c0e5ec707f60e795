"""The evaluator of every bundle's inference.json."""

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

from ..case import finite
from ..console import describe_measurements, first_of, progress_bar, say, tell
from ..errors import NotAScan, Refusal, causes, find_refusal, one_line
from ..formats.dicom import facts
from ..options import flag
from .cohort import Entry, Outcome
from .earlier_results import EarlierResult
from .evaluator import CaseEvaluator
from .hardware import on_device
from .inputs import CaseInput
from .output_folder import MadeAnotherWay, OutputFolder
from .page import PAGE
from .recipe import Recipe
from .report import DONE, REPORT, UNDONE, new_entry, refuse_anothers_summaries
from .settings import Settings
from .sharing import Workers
from .summaries import Summaries, count_statuses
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
        settings: Settings,
        dry_run: object = False,
        identifiers: object = False,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(device, dataset, network, inferer, postprocessing, val_handlers)
        self.writer, self.output_dir, self.overwrite = writer, Path(str(output_dir)), flag("overwrite", overwrite)
        self.dry_run, self.identified = flag("dry_run", dry_run), flag("identifiers", identifiers)
        load_weights(network, weights)
        on_device(network, self.state.device)
        self._recipe = Recipe(Path(bundle_root), Path(str(weights)), settings)

    def run(self, global_epoch: int = 1) -> list[Entry]:  # type: ignore[override]
        every = [CaseInput(listing) for listing in self.dataset.data]
        self._inputs = {
            at: one for at, one in enumerate(every) if not isinstance(one.listing.get("problem"), EarlierResult)
        }
        self._left_out = [given.shown for at, given in enumerate(every) if at not in self._inputs]
        bundle = self._recipe.bundle
        if not self._inputs:
            raise Refusal("There are no cases to run. Give --dataset_dir a scan, or a folder of them.")
        if any(given.path is None for given in every):
            say(f"No input was given, so {bundle} runs on a generated phantom and is scored against its truth.")
        if self._left_out:
            say(f"Left out, as results of earlier runs: {first_of(self._left_out)}.")
        files, self._workers = [file for given in every for file in given.protected()], Workers()
        self._folder = OutputFolder(self.output_dir, self._recipe, self.overwrite, files, self._workers.own)
        if not self.overwrite:
            refuse_anothers_summaries(self.output_dir, bundle, [self.writer.table, PAGE])
        if self.dry_run:
            return self._plan()
        with (
            self._workers.holding(self._folder, [given.name for given in every]),
            progress_bar(bundle, len(every), "case") as self._bar,
        ):
            unwritten = self._run_cases(global_epoch)
        cases = [outcome.entry for _, outcome in sorted(self._outcomes.items())]
        if self._workers.own == 0:
            self._conclude(cases, unwritten)
        return cases

    def _plan(self) -> list[Entry]:
        """Say what a run would do, as far as that shows without reading a scan's values."""
        self._folder.read()
        entries = [self._outcome(index).entry for index in self._inputs]
        for entry in entries:
            known = describe_measurements(entry.get("series", {}) | entry.get("identifiers", {}))
            what = entry["message"] or f"{entry['input']} -> {self.output_dir / entry['output']}"
            say(f"{entry['status']}: {what}{f' ({known})' if known else ''}")
        say(
            f"Dry run: {count_statuses(entries)}. Nothing was written. A scan's values may still be cause to refuse it."
        )
        return entries

    def _run_cases(self, global_epoch: int) -> list[str]:
        heading = {**self._recipe.heading, "device": str(self.state.device), "precision": self.precision}
        self._summaries = Summaries(self._folder, self.writer, heading, self.identified)
        self._outcomes: dict[int, Outcome] = {}
        self._reported_at, finished = time.monotonic(), False
        try:
            super().run(global_epoch)
            self._outcomes = {at: one for part in self._workers.gather(self._outcomes) for at, one in part.items()}
            finished = True
        finally:
            unwritten = self._write_summaries(finished)
        return unwritten

    def _claim(self, given: CaseInput) -> str:
        if problem := given.listing.get("problem"):
            raise problem
        return self._folder.claim(partial(self.writer.stem, given.name), given)

    def _iteration(self, engine: Engine, batchdata: Any) -> Entry:
        self._bar.update(batchdata - self._bar.n)
        if batchdata not in self._inputs:
            return {}
        if not self._workers.takes(batchdata):
            with suppress(Refusal):
                self._claim(self._inputs[batchdata])
            return {}
        outcome = self._outcomes[batchdata] = self._outcome(batchdata)
        self._measurements.append(outcome.entry["measurements"])
        self._print(outcome.entry)
        if time.monotonic() - self._reported_at > _REPORT_INTERVAL_S:
            self._write_summaries(finished=False)
        return outcome.entry

    def _outcome(self, index: int) -> Outcome:
        given, started = self._inputs[index], time.monotonic()
        entry, identifiers = new_entry(given.shown), {}
        outcome = Outcome(entry, given.source(self.output_dir))
        try:
            if header := facts.header_of(given.listing):
                entry["series"] = facts.series_facts(header)
                identifiers = {"identifiers": facts.identifiers(header)} if self.identified else {}
            outcome.stem = self._claim(given)
            self._process(index, outcome.stem, entry, started)
        except Exception as error:
            entry.update(self._verdict(error, entry["input"]), output=None, preview=None, measurements={})
            outcome.declined = isinstance(error, MadeAnotherWay)
        entry.update(identifiers, seconds=round(time.monotonic() - started, 3))
        return outcome

    def _process(self, index: int, stem: str, entry: Entry, started: float) -> None:
        given = self._inputs[index]
        if done := self._folder.finished(stem, given, partial(self.writer.still_holds, given.listing)):
            entry.update(done.entry, input=given.shown)
            if not self.dry_run:
                self._folder.confirm(done, given, dict(entry))
            entry["status"] = "skipped"
            return
        if self.dry_run:
            entry.update(status="to do", output=stem)
            return
        # Read before the scan is, so that one that changes meanwhile is not recorded as done.
        _ = given.content
        case = self.predict(index)
        case["made_by"] = f"tomobundles {self._recipe.bundle} {self._recipe.version}"
        output, preview = self.writer.write(case, self._folder.stage(stem))
        entry.update(
            status="ok",
            warnings=case["warnings"],
            output=str(PurePosixPath(stem).with_name(output.name)),
            preview=str(PurePosixPath(stem).with_name(preview.name)),
            seconds=round(time.monotonic() - started, 3),
            measurements=finite(case["measurements"]),
        )
        self._folder.commit(stem, given, dict(entry))

    def _verdict(self, error: Exception, shown: str) -> dict[str, str]:
        if refusal := find_refusal(error):
            beside_scans = isinstance(refusal, NotAScan) and len(self._inputs) > 1
            return {"status": "ignored" if beside_scans else "refused", "message": str(refusal)}
        *_, cause = causes(error)
        if isinstance(cause, MemoryError | torch.OutOfMemoryError):
            return {"status": "refused", "message": f"{shown} needs more memory than there is. Crop it, or split it."}
        return {"status": "failed", "message": f"{shown} failed with {type(cause).__name__}: {one_line(cause)}."}

    def _print(self, entry: Mapping[str, Any]) -> None:
        if len(self._inputs) > _CASES_PRINTED or entry["status"] in UNDONE:
            return
        if entry["status"] == "ignored":
            tell(f"ignored: {entry['message']}")
            return
        state = "already done" if entry["status"] == "skipped" else f"{entry['seconds']:.1f} s"
        lines = [
            f"{entry['input']} -> {self.output_dir / entry['output']} ({state})",
            describe_measurements(entry["measurements"]),
        ]
        tell("\n  ".join(filter(None, lines + [f"warning: {warning}" for warning in entry["warnings"]])))

    def _write_summaries(self, finished: bool) -> list[str]:
        outcomes = [outcome for _, outcome in sorted(self._outcomes.items())]
        more = {"finished": finished, "results_left_out": self._left_out}
        unwritten = [] if self._workers.own else self._summaries.write(outcomes, **more)
        self._reported_at = time.monotonic()
        return unwritten

    def _conclude(self, cases: Sequence[Entry], unwritten: Sequence[str]) -> None:
        if sum(case["status"] in DONE for case in cases) > 1:
            tell(self._summaries.describe_means(cases))
        tell(f"{count_statuses(cases)}. Report: {self.output_dir / REPORT}. Review: {self.output_dir / PAGE}")
        messages = [case["message"] for case in cases if case["status"] in UNDONE]
        if not messages and not any(case["status"] in DONE for case in cases):
            messages = ["None of the inputs is a scan for this run.", cases[0]["message"]]
        if len(messages) > _CASES_PRINTED:
            messages[_CASES_PRINTED:] = [
                f"... and {len(messages) - _CASES_PRINTED} more, in {self.output_dir / REPORT}"
            ]
        if messages or unwritten:
            raise Refusal("\n".join([*messages, *unwritten]))
