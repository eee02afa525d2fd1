"""sharded_attention, on two gloo ranks over loopback. Each rank runs this file as a program."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from float64 import assert_matches, attention, noise

from tilewise.distributed import sharded_attention


def test_two_ranks(execute, tmp_path):
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parents[1] / "support")])

    def run_rank(rank):
        return execute(
            sys.executable, __file__, rank, tmp_path / "store", GLOO_SOCKET_IFNAME="lo", PYTHONPATH=path
        )

    with ThreadPoolExecutor() as pool:
        ranks = list(pool.map(run_rank, range(2)))
    for done in ranks:
        assert done.returncode == 0, done.stderr
    assert ranks[0].stdout == ranks[1].stdout != ""


def check_rank(rank):
    q, (k, v), sinks = noise(1, 3, 5, 4, 16), noise(2, 2, 3, 100, 2, 16), noise(3, 4)
    # The second shard is long, empty, and shorter than the queries.
    cuts, ends = [30, 60, 58], [100, 60, 60]
    shard = torch.full((2, 3, 70, 2, 16), torch.nan)
    owned = [slice(cut, end) if rank else slice(0, cut) for cut, end in zip(cuts, ends, strict=True)]
    lengths = torch.tensor([cells.stop - cells.start for cells in owned])
    for b, cells in enumerate(owned):
        shard[0, b, : lengths[b]], shard[1, b, : lengths[b]] = (
            torch.tensor(k[b, cells]),
            torch.tensor(v[b, cells]),
        )

    for options in ({}, {"causal": True, "sinks": sinks}, {"window_size": (9, 1), "softcap": 2.0}):
        out, lse = sharded_attention(
            torch.tensor(q), *shard, cache_seqlens=lengths, return_softmax_lse=True, **options
        )
        for b, end in enumerate(ends):
            assert_matches((out[b], lse[b]), attention(q[b], k[b, :end], v[b, :end], **options))
        print(out.tolist())

    with pytest.raises(ValueError if rank else RuntimeError, match="cache_seqlens" if rank else "rank 1"):
        sharded_attention(torch.tensor(q), *shard, cache_seqlens=lengths + 100 * rank)
    with pytest.raises(ValueError if rank else RuntimeError, match="cache_seqlens" if rank else "rank 1"):
        sharded_attention(torch.tensor(q[:1]), *shard[:, :1], cache_seqlens=lengths[0] if rank else None)


if __name__ == "__main__":
    dist.init_process_group(
        "gloo", f"file://{sys.argv[2]}", timedelta(seconds=120), world_size=2, rank=int(sys.argv[1])
    )
    check_rank(dist.get_rank())
    dist.destroy_process_group()
