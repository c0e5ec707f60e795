"""Saving a training run after each epoch, and taking it up again."""

import copy
import csv
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn

from ..case import Listing
from ..console import say
from ..errors import Refusal
from ..formats.atomic import replacing
from ..ranks import rank
from ..running.evaluator import CaseEvaluator
from ..running.inputs import CaseInput
from ..running.ledger import file_digest
from ..running.settings import Settings, digest_of
from ..running.weights import load_weights, read_torch_file, save_weights
from .progress import merit, validate
from .split import describe_split, write_split
from .starting import CHECKPOINT, inherited_options

CHECKPOINT_FORMAT = 2
_WRITTEN = ("model.pt", "curves.csv", "split.csv")


class Checkpoints:
    """Writes `model.pt`, `curves.csv` and `checkpoint.pt` to `output_dir` after each epoch, and resumes from the last.

    Args:
        output_dir: a run's own folder.
        network: the one that is trained.
        stateful: the optimiser, the schedule and whatever else a resumed run needs, by name.
        settings: the recipe. A checkpoint of another recipe, other cases or other initial weights is not resumed.
        cases: the training and validation cases.
        validator: scores the initial weights.
        key_metrics: as for `merit`. `model.pt` has the weights that were best by them on held-out scans, or the latest.
        initial_weights: where a new run starts from, in place of random weights.
    """

    def __init__(
        self,
        output_dir: str | Path,
        network: nn.Module,
        stateful: Mapping[str, Any],
        settings: Settings,
        cases: Mapping[str, Sequence[Listing]],
        validator: CaseEvaluator,
        key_metrics: Sequence[str],
        initial_weights: str | Path | None = None,
    ) -> None:
        self.folder, self.network, self.initial_weights = Path(output_dir), network, initial_weights
        self.stateful, self.settings = {"network": network, **stateful}, settings
        self.cases, self.validator = cases, validator
        # A phantom is no judge of weights for real scans.
        self.key_metrics = key_metrics if any("image" in case for case in cases["validation"]) else ()
        self.curves: list[dict[str, float]] = []
        self._best: dict[str, Any] | None = None
        self._inherited: dict[str, Any] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        if rank() == 0:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _stamp(self) -> int | None:
        path = self.folder / CHECKPOINT
        return path.stat().st_mtime_ns if path.exists() else None

    def _describe_run(self) -> dict[str, Any]:
        """All that decides the run. Files count by their bytes, and not by how their paths were typed."""
        contents = {side: [CaseInput(case).content for case in cases] for side, cases in self.cases.items()}
        return {
            **self.settings.options,
            "set of cases or labels": digest_of(contents),
            "initial_weights": self.initial_weights and file_digest(Path(self.initial_weights)),
            "network, loss or recipe": digest_of(self.settings.components),
        }

    def _start(self, engine: Engine) -> None:
        path, self._last_stamp = self.folder / CHECKPOINT, self._stamp()
        if not path.exists():
            if theirs := [name for name in _WRITTEN if (self.folder / name).exists()]:
                raise Refusal(
                    f"{self.folder} already holds a {theirs[0]}, which training would replace. "
                    "Give another --output_dir."
                )
            if self.initial_weights is not None:
                load_weights(self.network, self.initial_weights)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise Refusal(f"{self.folder} cannot be written ({error.strerror}). Give another --output_dir.") from None
        self._run = self._describe_run()
        say(describe_split(self.cases))
        if path.exists():
            self._resume(engine, path)
        elif self.initial_weights is not None:
            self._keep_if_best(validate(self.validator, "before training"), epoch=0)

    def _changes(self, saved: Mapping[str, Any]) -> list[str]:
        ours = self._run
        if saved["format"] == 1:  # It knows its cases only by their paths as they were typed.
            listed = repr([[str(case["image"]) for case in side if "image" in case] for side in self.cases.values()])
            ours = self.settings.options | {"set of cases": hashlib.sha256(listed.encode()).hexdigest()}
        return [key for key, value in saved["settings"].items() if ours.get(key, value) != value]

    def _resume(self, engine: Engine, path: Path) -> None:
        saved = read_torch_file(path)
        if saved.get("format") not in (1, CHECKPOINT_FORMAT):
            raise Refusal(f"{path} is not a checkpoint that this version can resume. Give another --output_dir.")
        if changed := self._changes(saved):
            raise Refusal(
                f"{path} belongs to a run with another {', and another '.join(changed)}. Resume it as it was begun, or "
                "give another --output_dir, with --initial_weights to go on from its model.pt."
            )
        load_weights(self.network, path)
        for name, part in self.stateful.items():
            part.load_state_dict(saved[name])
        torch.set_rng_state(saved["random_state"])
        self.curves, self._best, self._inherited = saved["curves"], saved.get("best"), inherited_options(saved)
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
        say(f"Resuming from {path}, after epoch {saved['epoch']} of {engine.state.max_epochs}.")
        if rank() == 0:
            self._export()

    def _keep_if_best(self, scores: Mapping[str, float], epoch: int) -> None:
        score = merit(scores, self.key_metrics)
        if score is not None and (self._best is None or score > self._best["merit"]):
            self._best = {"merit": score, "epoch": epoch, "network": copy.deepcopy(self.network.state_dict())}

    def _save(self, engine: Engine) -> None:
        if self._stamp() != self._last_stamp:
            raise Refusal(f"Another run is training into {self.folder}. Give this one another --output_dir.")
        state = engine.state
        self.curves.append({"epoch": state.epoch, "step": state.iteration, **state.metrics})
        self._keep_if_best(state.metrics, state.epoch)
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "settings": self._run,
            "inherited": self._inherited,
            "epoch": state.epoch,
            "iteration": state.iteration,
            "curves": self.curves,
            "best": self._best,
            "random_state": torch.get_rng_state(),
            **{name: part.state_dict() for name, part in self.stateful.items()},
        }
        try:
            with replacing(self.folder / CHECKPOINT) as draft:
                torch.save(checkpoint, draft)
            self._last_stamp = self._stamp()
            self._export()
        except (OSError, RuntimeError):  # torch reports a full disk as the second.
            raise Refusal(f"{self.folder} cannot be written. Make room; the same command then resumes.") from None

    def _export(self) -> None:
        save_weights(self._best["network"] if self._best else self.network.state_dict(), self.folder / "model.pt")
        if not (self.folder / "split.csv").exists():  # The user may have made a datalist of it.
            write_split(self.folder / "split.csv", self.cases)
        with replacing(self.folder / "curves.csv") as draft, draft.open("w", newline="", encoding="utf-8") as stream:
            table = csv.DictWriter(stream, list({key: None for row in self.curves for key in row}))
            table.writeheader()
            table.writerows(self.curves)

    def _finish(self) -> None:
        weights = self.folder / "model.pt"
        if self._best and self._best["epoch"] == 0:
            say(f"Trained, with no gain: no epoch validated better than the initial weights, so {weights} holds those.")
        else:
            which = (
                f"Epoch {self._best['epoch']} validated best." if self._best else "No held-out scan chose the weights."
            )
            say(f"Trained. {which} Run the result with --weights {weights}")
