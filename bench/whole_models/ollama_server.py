"""A private Ollama on loopback, whose one model is made from a local file."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL_NAME = "local"


@dataclass(frozen=True)
class Server:
    address: str
    log: Path

    def request(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}{path}", data, timeout=600) as reply:
            return json.load(reply)

    def generate(self, prompt: str, **options: int) -> Any:
        """The prompt is used as it is, with no chat template."""
        body = {"model": MODEL_NAME, "prompt": prompt, "raw": True, "stream": False, "keep_alive": -1}
        return self.request("/api/generate", body | {"options": {"temperature": 0, **options}})


def free_address() -> str:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def wait_until_ready(server: Server, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            server.request("/api/version")
            return
        time.sleep(0.05)
    raise RuntimeError(f"Ollama did not start:\n{server.log.read_text()}")


@contextmanager
def serve(
    ollama: Path, model: Path, store: Path, launcher: Sequence[str | Path], variables: Mapping[str, str]
) -> Iterator[Server]:
    """Servers of one model may share a `store`, the folder for Ollama's copy of it."""
    with tempfile.TemporaryDirectory() as home:
        server = Server(free_address(), Path(home, "log"))
        environment = {
            **{
                name: value for name, value in os.environ.items() if not name.startswith(("OLLAMA_", "GGML_"))
            },
            **variables,
            "HOME": home,
            "OLLAMA_HOST": server.address,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
        }
        command = [*launcher, ollama, "serve"]
        with (
            server.log.open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        ):
            try:
                wait_until_ready(server, process)
                if not server.request("/api/tags")["models"]:
                    recipe = Path(home, "Modelfile")
                    recipe.write_text(f'FROM "{model.resolve()}"\n')
                    subprocess.run(
                        [ollama, "create", MODEL_NAME, "-f", recipe],
                        env=environment,
                        check=True,
                        capture_output=True,
                    )
                yield server
            finally:
                process.send_signal(signal.SIGTERM)  # on which it ends its runners
