"""Turns the ggml plugin on inside llama-cpp-python."""

import ctypes
import functools
import importlib
import os
from importlib import metadata
from pathlib import Path

# ggml/launch.h defines these.
_SCORE_OFF = 0
_SCORE_TAKES_ATTENTION = 2


def enable_in_llama_cpp() -> None:
    """Makes the `llama_cpp.Llama` models that are created from now on do their attention in tilewise.

    The plugin sees only flash attention, so `flash_attn=True` becomes the default. Calling it again does
    nothing.

    Raises:
        ImportError: llama-cpp-python is not installed.
        RuntimeError: The plugin declined this ggml, and has printed why. llama-cpp-python works as before.
    """
    _register()


@functools.cache
def _register() -> None:
    llama_cpp = importlib.import_module("llama_cpp")
    # The loader looks for ggml among the global symbols, and Python loads a library privately.
    ctypes.CDLL(llama_cpp.llama_cpp._lib._name, mode=os.RTLD_GLOBAL)
    loader = ctypes.CDLL(str(_library("libtilewise-preload.so")))
    score = loader.tilewise_register_plugin(os.fsencode(_library("libggml-tilewise.so")))
    if score == _SCORE_TAKES_ATTENTION:
        llama_cpp.Llama.__init__.__kwdefaults__["flash_attn"] = True
    elif score == _SCORE_OFF and os.environ.get("TILEWISE_DEVICES", "").strip().lower() != "none":
        raise RuntimeError("the tilewise plugin cannot serve this llama-cpp-python")


def _library(name: str) -> Path:
    package = Path(__file__).parent
    # After `pip install --target`, and in a build folder.
    places = [package.parent / "lib" / name, package.parent.parent / "lib" / name]
    for installed in metadata.distributions(name="tilewise", path=[str(package.parent)]):
        places[:0] = [Path(str(file.locate())) for file in installed.files or [] if file.name == name]
    for place in places:
        if place.exists():
            return place
    raise RuntimeError(f"{name} is missing: the plugin is built on Linux only")
