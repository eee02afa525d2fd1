"""A private Ollama on loopback, whose one model is made from a local file."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loopback import Server, free_address

MODEL_NAME = "local"


class Ollama(Server):
    def generate(self, prompt: str, **options: int) -> Any:
        """The prompt is used as it is, with no chat template."""
        body = {"model": MODEL_NAME, "prompt": prompt, "raw": True, "stream": False, "keep_alive": -1}
        return self.request("/api/generate", body | {"options": {"temperature": 0, **options}})


@contextmanager
def serve(
    ollama: Path, model: Path, store: Path, launcher: Sequence[str | Path], variables: Mapping[str, str]
) -> Iterator[Ollama]:
    """Servers of one model may share a `store`, the folder for Ollama's copy of it."""
    with tempfile.TemporaryDirectory() as home:
        server = Ollama(free_address(), Path(home, "log"))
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
                server.wait_until_ready("/api/version", process)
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
