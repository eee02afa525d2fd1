"""FlashAttention's functions, and their PyTorch operators. It builds on `_core`."""
