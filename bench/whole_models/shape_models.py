"""GGUF files with published models' layer shapes, random weights and no tokenizer, for timing."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Shape:
    arch: str
    weights: Type
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    window: int = 0
    experts: int = 0
    experts_used: int = 0


SHAPES = {
    "gemma3-270m": Shape("gemma3", Type.Q4_0, 18, 640, 2048, 4, 1, 256, 262144, window=512),
    "gemma3-1b": Shape("gemma3", Type.Q4_0, 26, 1152, 6912, 4, 1, 256, 262144, window=512),
    "gemma3-4b": Shape("gemma3", Type.Q4_0, 34, 2560, 10240, 8, 4, 256, 262144, window=1024),
    "gpt-oss-20b": Shape("gpt-oss", Type.Q8_0, 24, 2880, 2880, 64, 8, 64, 201088, 128, 32, 4),
    "qwen2-3b": Shape("qwen2", Type.Q4_0, 36, 2048, 11008, 16, 2, 128, 151936),
    "qwen2-7b": Shape("qwen2", Type.Q8_0, 28, 3584, 18944, 28, 4, 128, 152064),
    "qwen3-0.6b": Shape("qwen3", Type.Q8_0, 28, 1024, 3072, 16, 8, 128, 151936),
    "qwen3moe-30b": Shape("qwen3moe", Type.Q4_0, 48, 2048, 768, 32, 4, 128, 151936, 0, 128, 8),
}


class Model:
    def __init__(self, path: Path, shape: Shape) -> None:
        self.shape = shape
        self.writer = gguf.GGUFWriter(path, shape.arch, use_temp_file=True)
        self.rng = np.random.default_rng(0)

    def floats(self, name: str, *dims: int, mean: float = 0.0, spread: float = 0.02) -> None:
        self.writer.add_tensor(name, self.rng.normal(mean, spread, dims).astype(np.float32))

    def norm(self, name: str, size: int) -> None:
        self.floats(f"{name}.weight", size, mean=1.0)

    def matrix(self, name: str, *dims: int, kind: Type | None = None, spread: float | None = None) -> None:
        """Blocks drawn at random from a small quantized pool: much quicker than quantizing all."""
        kind = kind or self.shape.weights
        block, _ = gguf.GGML_QUANT_SIZES[kind]
        pool = gguf.quantize(
            self.rng.normal(0, spread or dims[-1] ** -0.5, (8192, block)).astype(np.float32), kind
        )
        picks = self.rng.integers(len(pool), size=(*dims[:-1], dims[-1] // block), dtype=np.uint16)
        self.writer.add_tensor(f"{name}.weight", pool[picks].reshape(*dims[:-1], -1), raw_dtype=kind)

    def metadata(self, layers: int, vocab: int) -> None:
        s, w = self.shape, self.writer
        w.add_context_length(131072)
        w.add_block_count(layers)
        w.add_embedding_length(s.width)
        w.add_feed_forward_length(s.hidden)
        w.add_head_count(s.heads)
        w.add_head_count_kv(s.kv_heads)
        w.add_key_length(s.head_dim)
        w.add_value_length(s.head_dim)
        w.add_layer_norm_rms_eps(1e-6)
        w.add_rope_freq_base(1e6)
        w.add_vocab_size(vocab)
        w.add_tokenizer_model("no_vocab")
        if s.window:
            w.add_sliding_window(s.window)
        if s.experts:
            w.add_expert_count(s.experts)
            w.add_expert_used_count(s.experts_used)
            w.add_expert_feed_forward_length(s.hidden)

    def attention(self, at: str) -> None:
        s = self.shape
        self.norm(f"{at}.attn_norm", s.width)
        for part, heads in (("q", s.heads), ("k", s.kv_heads), ("v", s.kv_heads)):
            self.matrix(f"{at}.attn_{part}", heads * s.head_dim, s.width)
            if s.arch in ("qwen2", "gpt-oss"):
                self.floats(f"{at}.attn_{part}.bias", heads * s.head_dim)
            elif part != "v":
                self.norm(f"{at}.attn_{part}_norm", s.head_dim)
        self.matrix(f"{at}.attn_output", s.width, s.heads * s.head_dim)
        if s.arch == "gpt-oss":
            self.floats(f"{at}.attn_output.bias", s.width)
            self.floats(f"{at}.attn_sinks.weight", s.heads, spread=1.0)
        if s.arch in ("gemma3", "gpt-oss"):
            self.norm(f"{at}.post_attention_norm", s.width)

    def feed_forward(self, at: str) -> None:
        s = self.shape
        oss = s.arch == "gpt-oss"
        if not oss:
            self.norm(f"{at}.ffn_norm", s.width)
        if s.arch == "gemma3":
            self.norm(f"{at}.post_ffw_norm", s.width)
        if s.experts:
            self.floats(f"{at}.ffn_gate_inp.weight", s.experts, s.width)
        if oss:
            self.floats(f"{at}.ffn_gate_inp.bias", s.experts)
        for part, rows, columns in (
            ("gate", s.hidden, s.width),
            ("up", s.hidden, s.width),
            ("down", s.width, s.hidden),
        ):
            if not s.experts:
                self.matrix(f"{at}.ffn_{part}", rows, columns)
                continue
            self.matrix(f"{at}.ffn_{part}_exps", s.experts, rows, columns, kind=Type.MXFP4 if oss else None)
            if oss:
                self.floats(f"{at}.ffn_{part}_exps.bias", s.experts, rows)

    def write(self, layers: int, vocab: int) -> None:
        s = self.shape
        self.metadata(layers, vocab)
        # Small embeddings would drown in attention's output, and a batch would crowd into a few experts.
        self.matrix("token_embd", vocab, s.width, kind=Type.Q8_0, spread=4.0)
        self.norm("output_norm", s.width)
        if s.arch == "gpt-oss":
            self.matrix("output", vocab, s.width, kind=Type.Q8_0)
        for layer in range(layers):
            self.attention(f"blk.{layer}")
            self.feed_forward(f"blk.{layer}")
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()


def write_model(name: str, layers: int, folder: Path, vocab: int | None = None) -> Path:
    """Keeps this many layers."""
    shape = SHAPES[name]
    path = folder / f"{name}.gguf"
    Model(path, shape).write(layers, vocab or shape.vocab)
    return path
