"""Saving a training run after each epoch, and taking it up again."""

import csv
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn

from ..console import say
from ..errors import Refusal
from ..formats.atomic import replacing
from ..formats.datalist import Untyped
from ..ranks import rank
from ..running.weights import load_weights, read_torch_file, save_weights
from .split import write_split

CHECKPOINT_FORMAT = 1


class Checkpoints:
    """Writes `model.pt`, `curves.csv` and `checkpoint.pt` to `output_dir` after each epoch, and resumes from the last.

    Args:
        output_dir: a run's own folder.
        network: what `model.pt` holds.
        stateful: the optimiser, the schedule and whatever else a resumed run needs, by name.
        settings: the recipe. A checkpoint that was made with other settings is not resumed.
        cases: the training and validation cases, for `split.csv`.
        initial_weights: where a new run starts from, in place of random weights.
    """

    def __init__(
        self,
        output_dir: str | Path,
        network: nn.Module,
        stateful: Mapping[str, Any],
        settings: Mapping[str, Any],
        cases: Mapping[str, Sequence[Untyped]],
        initial_weights: str | Path | None = None,
    ) -> None:
        self.folder, self.network, self.initial_weights = Path(output_dir), network, initial_weights
        self.stateful = {"network": network, **stateful}
        # The digest also covers module paths, which may change between releases while the recipe does not.
        self.settings = {key: value for key, value in settings.items() if key != "config_sha256"}
        listed = repr([[str(case["image"]) for case in side if "image" in case] for side in cases.values()])
        self.cases, self.settings["set of cases"] = cases, hashlib.sha256(listed.encode()).hexdigest()
        self.curves: list[dict[str, float]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        if rank() == 0:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _stamp(self) -> int | None:
        path = self.folder / "checkpoint.pt"
        return path.stat().st_mtime_ns if path.exists() else None

    def _start(self, engine: Engine) -> None:
        path, self._last_stamp = self.folder / "checkpoint.pt", self._stamp()
        if path.exists():
            self._resume(engine, path)
        elif (self.folder / "model.pt").exists():
            raise Refusal(
                f"{self.folder} already holds a model.pt, which training would replace. Give another --output_dir."
            )
        elif self.initial_weights is not None:
            load_weights(self.network, self.initial_weights)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise Refusal(f"{self.folder} cannot be written ({error.strerror}). Give another --output_dir.") from None

    def _resume(self, engine: Engine, path: Path) -> None:
        saved = read_torch_file(path)
        if saved.get("format") != CHECKPOINT_FORMAT:
            raise Refusal(f"{path} is not a checkpoint that this version can resume. Give another --output_dir.")
        if changed := [key for key, value in saved["settings"].items() if self.settings.get(key, value) != value]:
            raise Refusal(
                f"{path} belongs to a run with another {', '.join(changed)}. Resume it with its own settings, or give "
                "another --output_dir, with --initial_weights to go on from its model.pt."
            )
        load_weights(self.network, path)
        for name, part in self.stateful.items():
            part.load_state_dict(saved[name])
        torch.set_rng_state(saved["random_state"])
        self.curves = saved["curves"]
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
        say(f"Resuming from {path}, after epoch {saved['epoch']} of {engine.state.max_epochs}.")
        if rank() == 0:
            self._export()

    def _save(self, engine: Engine) -> None:
        if self._stamp() != self._last_stamp:
            raise Refusal(f"Another run is training into {self.folder}. Give this one another --output_dir.")
        state = engine.state
        self.curves.append({"epoch": state.epoch, "step": state.iteration, **state.metrics})
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "settings": self.settings,
            "epoch": state.epoch,
            "iteration": state.iteration,
            "curves": self.curves,
            "random_state": torch.get_rng_state(),
            **{name: part.state_dict() for name, part in self.stateful.items()},
        }
        try:
            with replacing(self.folder / "checkpoint.pt") as draft:
                torch.save(checkpoint, draft)
            self._last_stamp = self._stamp()
            self._export()
        except (OSError, RuntimeError):  # torch reports a full disk as the second.
            raise Refusal(f"{self.folder} cannot be written. Make room; the same command then resumes.") from None

    def _export(self) -> None:
        save_weights(self.network, self.folder / "model.pt")
        write_split(self.folder / "split.csv", self.cases)
        with replacing(self.folder / "curves.csv") as draft, draft.open("w", newline="", encoding="utf-8") as stream:
            table = csv.DictWriter(stream, list({key: None for row in self.curves for key in row}))
            table.writeheader()
            table.writerows(self.curves)

    def _finish(self) -> None:
        say(f"Trained. Run the result with --weights {self.folder / 'model.pt'}")
