#!/usr/bin/env python3
"""Compares `grouped_matmul` with CUTLASS and `quantized_matmul` with Humming, and prints tables.

Both sides take the same operands, and Inlay is untuned. The exit status is 1 if a result is wrong.
It needs a Hopper GPU, a CUDA build of PyTorch, and for 4-bit weights the package humming-kernels.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from graph_timing import medians_by_turns
from inlay_c import Inlay
from library_cases import FOUR_BIT, GROUPED, WEIGHT_GROUP, Problem, Tensors

# Of the error's norm, against the result's. Rounding to bf16 gives about 0.002.
TOLERANCE = 0.01

Product = Callable[[], torch.Tensor]


def cutlass(operands: Tensors) -> Product:
    a, b, offsets, _ = operands
    return partial(torch._grouped_mm, a, b.transpose(1, 2), offs=offsets[1:])


def exact_grouped(operands: Tensors) -> torch.Tensor:
    a, b, offsets, _ = operands
    groups = zip(itertools.pairwise(offsets.tolist()), b, strict=True)
    return torch.cat([a[first:end].double() @ own.double().T for (first, end), own in groups])


def humming(operands: Tensors) -> Product:
    from humming.layer import HummingLayer

    a, codes, scales, _ = operands
    weights = {"dtype": "int4", "group_size": WEIGHT_GROUP}
    layer = HummingLayer(len(codes), a.shape[1], weights, torch_dtype=a.dtype).cuda()
    layer.load_from_tensors({"weight": codes.view(torch.int32), "weight_scale": scales})
    layer.transform()
    return partial(layer, a)


def exact_four_bit(operands: Tensors) -> torch.Tensor:
    a, codes, scales, _ = operands
    centred = torch.stack([codes & 15, codes >> 4], -1).flatten(1).double() - 8
    return a.double() @ (centred * scales.double().repeat_interleave(WEIGHT_GROUP, 1)).T


@dataclass(frozen=True)
class Suite:
    problems: Sequence[Problem]
    peer_name: str
    peer: Callable[[Tensors], Product]
    exact: Callable[[Tensors], torch.Tensor]


SUITES = {
    "grouped": Suite(GROUPED, "CUTLASS", cutlass, exact_grouped),
    "4bit": Suite(FOUR_BIT, "Humming", humming, exact_four_bit),
}


def error_of(side: str, result: torch.Tensor, exact: torch.Tensor) -> float:
    error = float((result.double() - exact).norm() / exact.norm())
    if not error < TOLERANCE:
        raise SystemExit(f"{side} is wrong: its relative error is {error:g}.")
    return error


def compare(inlay: Inlay, suite: Suite, problem: Problem, code: bytes) -> float:
    """Prints a row, and returns Inlay's speed."""
    sets = problem.rotation()
    exact, out = suite.exact(sets[0]), sets[0][-1]
    theirs = [suite.peer(operands) for operands in sets]
    peer_error = error_of(suite.peer_name, theirs[0](), exact)
    with inlay.instance(code, problem.kernel) as kernel:
        ours = [partial(kernel, *problem.for_inlay(operands)) for operands in sets]
        ours[0]()
        error, first = error_of("Inlay", out, exact), out.clone()
        us, peer_us = medians_by_turns([ours, theirs])
    if not torch.equal(out, first):
        raise SystemExit(f"Launches of {problem} gave different bits.")
    cells = f"{us:.1f} | {peer_us:.1f} | {peer_us / us:.3f}x | {error / peer_error:.2f}x"
    print(f"| {' '.join(problem.words)} | {cells} |", flush=True)
    return peer_us / us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inlay", type=Path, help="the inlay command, such as build/bin/inlay")
    parser.add_argument("--suite", choices=SUITES, help="only this one")
    parser.add_argument("--overlap-launches", action="store_true", help="as for `inlay bundle`")
    arguments = parser.parse_args()
    options = ["--untuned", *(["--overlap-launches"] if arguments.overlap_launches else [])]
    inlay = Inlay(arguments.inlay)
    torch.manual_seed(0)
    for suite in [SUITES[arguments.suite]] if arguments.suite else SUITES.values():
        with ThreadPoolExecutor() as pool:
            codes = list(
                pool.map(lambda p: inlay.bundle(p.kernel, [*p.words, *options]), suite.problems)
            )
        print(f"| Problem | Inlay, us | {suite.peer_name}, us | Speed | Error against f64 |")
        print("|---|---|---|---|---|")
        speeds = [compare(inlay, suite, *each) for each in zip(suite.problems, codes, strict=True)]
        print(
            f"\nOn an {torch.cuda.get_device_name()}, the geometric mean is "
            f"{statistics.geometric_mean(speeds):.3f}x and the least {min(speeds):.3f}x.\n"
        )


if __name__ == "__main__":
    main()
