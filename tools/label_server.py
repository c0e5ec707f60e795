"""A MONAI Label server on 127.0.0.1, for the tests and the benchmark."""

import email
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests


@dataclass
class LabelServer:
    url: str
    pid: int
    log: Path

    def infer(self, image: str, folder: Path, **params: Any) -> tuple[Path, dict[str, Any]]:
        """The mask, saved in `folder`, and the reply's JSON."""
        reply = requests.post(f"{self.url}/infer/hccfcn", params={"image": image}, data={"params": json.dumps(params)})
        reply.raise_for_status()
        header = f"Content-Type: {reply.headers['content-type']}\r\n\r\n".encode()
        parts: Any = email.message_from_bytes(header + reply.content).get_payload()
        (path := folder / parts[1].get_filename()).write_bytes(parts[1].get_payload(decode=True))
        return path, json.loads(parts[0].get_payload())


@contextmanager
def label_server(folder: Path, studies: Path) -> Iterator[LabelServer]:
    """Run `tomobundles label-app`, which first sets `folder` up if need be."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("tomobundles"), "label-app", folder, "--studies", studies]
    # The server must do without our checkout.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    folder.mkdir(exist_ok=True)
    with (log := folder / "server.log").open("w") as stream:
        process = subprocess.Popen(
            [*map(str, command), f"--port={port}"],
            cwd=folder,
            env=environment,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        while "Uvicorn running" not in log.read_text():
            if process.poll() is not None:
                raise RuntimeError(log.read_text()[-3000:])
            time.sleep(0.5)
        yield LabelServer(f"http://127.0.0.1:{port}", process.pid, log)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
