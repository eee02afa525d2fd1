"""Two sequences decode over a paged cache. With Q = 0, each step gives the mean of its values so far."""

import numpy as np

import tilewise

# (pages, page size, KV heads, head size)
k_cache = np.zeros((4, 2, 2, 64), np.float16)
v_cache = np.zeros_like(k_cache)
page_table = np.array([[3, 0], [1, 2]], np.int32)
lengths = np.zeros(2, np.int32)

for step in range(3):
    # (batch, tokens, heads, head size)
    q = np.zeros((2, 1, 8, 64), np.float16)
    k = np.ones((2, 1, 2, 64), np.float16)
    v = np.stack([k[0] * step, k[1] * (10 + step)])
    out = tilewise.flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, cache_seqlens=lengths, page_table=page_table, causal=True
    )
    lengths += 1
    print(f"step {step}: {out[:, 0, 0, 0].tolist()}")
