"""Running one piece of work in a process of its own, which has imported MONAI and nothing of ours."""

import contextlib
import importlib
import io
import multiprocessing
import os
import resource
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

_T = TypeVar("_T")
# A function's time goes to its stage, less what it spends in the others. Those imported by name come first.
_STAGES = (
    ("Preview", "common.running.preview", "write_preview"),
    ("Read", "common.ct.find_scans", "find_scans"),
    ("Read", "common.running.ledger", "file_digest"),
    ("Read", "common.ct.loading", "LoadCtd.__call__"),
    ("Read", "common.qsm.loading", "LoadFieldd.__call__"),
    ("Pre", "monai.data", "Dataset.__getitem__"),
    ("Network", "common.running.evaluator", "CaseEvaluator.infer"),
    ("Post", "common.running.evaluator", "CaseEvaluator.predict"),
    ("Write", "common.running.runner", "Runner._process"),
)
STAGE_NAMES = ("Start", "Read", "Pre", "Network", "Post", "Write", "Preview")


@dataclass
class Cost:
    wall_s: float
    core_s: float
    peak_gb: float
    stages_s: dict[str, float]


class _StageClock:
    def __init__(self) -> None:
        self.seconds: Any = Counter()
        self._open, self._since = ["Start"], time.process_time()

    def settle(self) -> None:
        now = time.process_time()
        self.seconds[self._open[-1]] += now - self._since
        self._since = now

    def watch(self, stage: str, module: str, name: str) -> None:
        *outer, attribute = name.split(".")
        owner = getattr(importlib.import_module(module), outer[0]) if outer else importlib.import_module(module)
        function = getattr(owner, attribute)

        @wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            self.settle()
            self._open.append(stage)
            try:
                return function(*args, **kwargs)
            finally:
                self.settle()
                self._open.pop()

        setattr(owner, attribute, timed)


def _on_cores(cores: int, work: Callable[[], _T]) -> _T:
    import torch

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    torch.set_num_threads(cores)
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return work()


def apart(work: Callable[[], _T], cores: int = 1) -> _T:
    """What `work` returns in a fresh process that is held to `cores`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["monai"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_on_cores, cores, work).result()


def cost_of(interface: str, bundle: str, scan: str, options: dict[str, Any]) -> Cost:
    """The cost of `monai.bundle run` or of `predict`, beyond `import monai`. Call it `apart`."""
    started, clock = time.perf_counter(), _StageClock()
    for stage in _STAGES:
        clock.watch(*stage)
    if interface == "predict":
        importlib.import_module("common.api").predict(bundle, scan, **options)
    else:
        importlib.import_module("common.console").in_our_command.set(
            True
        )  # As on the command line, which keeps memory.
        files = importlib.import_module("common.catalogue").config_files(bundle, "inference")
        importlib.import_module("monai.bundle").run(config_file=files, dataset_dir=scan, **options)
    clock.settle()
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return Cost(time.perf_counter() - started, sum(clock.seconds.values()), peak_gb, dict(clock.seconds))
