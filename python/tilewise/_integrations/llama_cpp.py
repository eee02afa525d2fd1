"""Turns the ggml plugin on inside llama-cpp-python."""

import ctypes
import functools
import importlib
import os
from importlib import metadata
from pathlib import Path
from typing import Any

# ggml/launcher/launch.h defines these.
_SCORE_OFF = 0
_SCORE_TAKES_ATTENTION = 2

# ggml's f32, f16 and bf16, and llama-cpp-python's default.
_FLOAT_TYPES = (0, 1, 30, None)


def enable_in_llama_cpp() -> None:
    """Makes the `llama_cpp.Llama` models that are created from now on do their heavy work in tilewise.

    The plugin sees only flash attention, so `flash_attn=True` becomes the default, except for a model with
    layers on a GPU, or with a quantized `type_k` alone. Calling it again does nothing.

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
    score = loader.tilewise_register_plugin()
    if score == _SCORE_TAKES_ATTENTION:
        _default_to_flash_attention(llama_cpp)
    elif score == _SCORE_OFF and os.environ.get("TILEWISE_DEVICES", "").strip().lower() != "none":
        raise RuntimeError("the tilewise plugin cannot serve this llama-cpp-python")


def _default_to_flash_attention(llama_cpp: Any) -> None:
    create = llama_cpp.Llama.__init__

    @functools.wraps(create)
    def create_with_default(self: Any, *args: Any, **options: Any) -> None:
        offloads = options.get("n_gpu_layers", 0) != 0 and llama_cpp.llama_supports_gpu_offload()
        # Flash attention refuses a quantized K that does not fit the head size. A quantized V needs it.
        quantized_k, quantized_v = (options.get(name) not in _FLOAT_TYPES for name in ("type_k", "type_v"))
        options.setdefault("flash_attn", quantized_v or not (offloads or quantized_k))
        create(self, *args, **options)

    llama_cpp.Llama.__init__ = create_with_default


def _library(name: str) -> Path:
    package = Path(__file__).parents[1]
    # After `pip install --target`, and in a build folder.
    places = [package.parent / "lib" / name, package.parent.parent / "lib" / name]
    for installed in metadata.distributions(name="tilewise", path=[str(package.parent)]):
        places[:0] = [Path(str(file.locate())) for file in installed.files or [] if file.name == name]
    for place in places:
        if place.exists():
            return place
    raise RuntimeError(f"{name} is missing: the plugin is built on Linux only")
