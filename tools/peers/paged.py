#!/usr/bin/env python3
"""Times Inlay's paged attention beside its peers, and prints docs/performance.md's tables.

It needs a Hopper GPU, PyTorch, Triton and, for decoding, FlashAttention-3.
"""

import argparse
import functools
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
import triton
import triton.language as tl

from graph_timing import medians_by_turns, sets_to_rotate
from inlay_c import Inlay, InlayError, Instance
from paged_cases import DECODING, LATENT, PREFILL, Case, Operands

# Of a row's relative error. Rounding the weights and the output to bf16 leaves under 0.005.
TOLERANCE = 0.015
# FlashAttention-3 rounds the weights to e4m3 too.
E4M3_TOLERANCE = 0.1
READ_BLOCK = 8192
# Inlay prefetches some megabytes of a cache, which would outlast a short rotation in the L2 cache.
FEWEST_CACHES = 16

Launch = Callable[[], torch.Tensor]
# Prepares one implementation's launch on a set of operands.
Side = Callable[[Case, Operands], Launch]


def paged_side(kernel: Instance, case: Case, x: Operands) -> Launch:
    caches = [x.k] if case.is_latent else [x.k, x.v]
    scales = [torch.ones(case.kv_heads, device="cuda")] * 2 if case.is_quantized else []

    def launch() -> torch.Tensor:
        kernel(x.q, *caches, x.page_table, x.kv_lengths, x.q_offsets, x.out, *scales)
        return x.out

    # A fault is raised here with its message, rather than later as a bare CUDA error.
    launch()
    kernel.synchronize()
    return launch


def contiguous_side(kernel: Instance, case: Case, x: Operands) -> Launch:
    batch = len(case.lengths)
    k, v = (
        torch.stack([case.tokens_of(cache, x, sequence).bfloat16() for sequence in range(batch)])
        for cache in (x.k, x.v)
    )
    q = x.q.unflatten(0, (batch, -1))
    out = torch.full_like(q, math.nan)

    def launch() -> torch.Tensor:
        kernel(q, k, v, out)
        return out

    return launch


def flash_side(case: Case, x: Operands) -> Launch:
    from flash_attn_interface import flash_attn_with_kvcache

    q = x.q.to(case.kv_dtype).unsqueeze(1)
    return functools.partial(
        flash_attn_with_kvcache,
        q,
        x.k,
        x.v,
        cache_seqlens=x.kv_lengths,
        page_table=x.page_table,
        causal=True,
    )


@triton.jit
def read_kernel(x: tl.tensor, peaks: tl.tensor, block: tl.constexpr) -> None:
    program = tl.program_id(0).to(tl.int64)
    tl.store(peaks + program, tl.max(tl.load(x + program * block + tl.arange(0, block))))


def read_side(_: Case, x: Operands) -> Launch:
    words = x.k.flatten().view(torch.int32)
    peaks = words.new_empty(len(words) // READ_BLOCK)

    def launch() -> torch.Tensor:
        read_kernel[(len(peaks),)](words, peaks, READ_BLOCK, num_warps=8)
        return peaks

    return launch


def operand_sets(case: Case) -> list[Operands]:
    """The sets that only add a cache share their other operands, as an engine's layers do."""
    sets = [case.operands() for _ in range(sets_to_rotate(case.cache_bytes))]
    for x in itertools.cycle(sets.copy()):
        if len(sets) >= FEWEST_CACHES or case.queries > 1:
            break
        k = x.k.clone()
        sets.append(x._replace(k=k, v=k[..., : case.value_dim] if case.is_latent else x.v.clone()))
    return sets


def measure(case: Case, sides: Mapping[str, Side]) -> list[float]:
    """Checks each side's result, and then times them, in microseconds."""
    sets = operand_sets(case)
    exact = case.reference(sets[0])
    rotations = []
    for name, side in sides.items():
        rotations.append([side(case, x) for x in sets])
        out = rotations[-1][0]()
        if side is read_side:
            continue
        error = ((out.view_as(exact) - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()
        is_rough = side is flash_side and case.is_quantized
        if not error <= (E4M3_TOLERANCE if is_rough else TOLERANCE):
            sys.exit(f"{name} is wrong for {case.name}: a row's relative error is {error:.2g}")
    return medians_by_turns(rotations)


def against(inlay: Inlay, case: Case, name: str, peer: Side) -> list[float]:
    with inlay.load("paged_attention", case.options()) as kernel:
        return measure(case, {"Inlay": functools.partial(paged_side, kernel), name: peer})


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_decoding(inlay: Inlay) -> None:
    print_header("Batch x length", "Inlay, us", "TB/s", "FlashAttention-3, us", "Against it")
    ratios = []
    for case in DECODING:
        own, peer = against(inlay, case, "FlashAttention-3", flash_side)
        ratios.append(peer / own)
        rate = case.cache_bytes / own / 1e6
        print_row(case.name, f"{own:.1f}", f"{rate:.2f}", f"{peer:.1f}", f"{peer / own:.3f}x")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}x, least {min(ratios):.3f}x.")


def print_prefill(inlay: Inlay) -> None:
    print_header("Causal prefill", "Pages of 16, us", "Contiguous, us", "Time against it")
    for case in PREFILL:
        sizes = [f"heads={case.heads}", f"kv_heads={case.kv_heads}", f"dim={case.dim}"]
        with inlay.load("attention", [*sizes, "causal=true", "dtype=bf16", "--untuned"]) as kernel:
            contiguous = functools.partial(contiguous_side, kernel)
            own, peer = against(inlay, case, "attention", contiguous)
        print_row(case.name, f"{own:.0f}", f"{peer:.0f}", f"{own / peer:.3f}x")


def print_latent(inlay: Inlay) -> None:
    print_header("MLA, 64 x 4,096", "Inlay, us", "TFLOP/s", "A plain read, us", "Of its rate")
    for case in LATENT:
        own, read = against(inlay, case, "a plain read", read_side)
        tflops = case.flops / own / 1e6
        print_row(case.name, f"{own:.1f}", f"{tflops:.0f}", f"{read:.1f}", f"{read / own:.1%}")


def main() -> None:
    tables = {"decoding": print_decoding, "prefill": print_prefill, "mla": print_latent}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inlay", type=Path, help="the inlay command, such as build/bin/inlay")
    parser.add_argument("--only", choices=tables, help="one table, in place of all")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU.")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")
    try:
        for name in [arguments.only] if arguments.only else tables:
            tables[name](Inlay(arguments.inlay))
    except (InlayError, OSError, ImportError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
