"""PyTorch's SDPA, transformers and llama-cpp-python. It builds on `_flash` and `_core`."""
