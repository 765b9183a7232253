#!/usr/bin/env python3
"""Compares attention's backward pass with cuDNN's, and prints docs/performance.md's table.

It needs a Hopper GPU, and a CUDA build of PyTorch.
"""

import argparse
import contextlib
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from inlay_c import Inlay, InlayError
from timing import time_by_turns

TOKENS = 16384
HEADS = 16
# As (length, head size).
SHAPES = ((4096, 128), (1024, 128), (4096, 64), (4096, 256))
# Of a gradient's relative error. Rounding to bf16 leaves under 0.005.
TOLERANCE = 0.01

# Runs one implementation, and returns d_q, d_k and d_v as [batch, length, heads, dim].
Side = Callable[[], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Problem:
    length: int
    dim: int
    causal: bool

    def operand(self) -> torch.Tensor:
        shape = (TOKENS // self.length, self.length, HEADS, self.dim)
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    def options(self) -> list[str]:
        return [f"heads={HEADS}", f"dim={self.dim}", f"causal={self.causal}", "dtype=bf16"]

    def tflops(self, microseconds: float) -> float:
        # Five matmuls, of which a causal mask leaves half.
        flops = 10 * TOKENS * self.length * HEADS * self.dim / (2 if self.causal else 1)
        return flops / microseconds / 1e6


def reference(inputs: Sequence[torch.Tensor], causal: bool) -> list[torch.Tensor]:
    """In f64, and a head at a time."""
    batch, length, heads, dim = inputs[0].shape
    future = torch.ones(length, length, dtype=torch.bool, device="cuda").triu(1)
    gradients = [torch.empty_like(x, dtype=torch.float64) for x in inputs[:3]]
    for b in range(batch):
        for h in range(heads):
            q, k, v, d_out = (x[b, :, h].double().requires_grad_() for x in inputs)
            scores = q @ k.T / math.sqrt(dim)
            out = (scores.masked_fill(future, -math.inf) if causal else scores).softmax(-1) @ v
            own = torch.autograd.grad(out, (q, k, v), d_out)
            for whole, part in zip(gradients, own, strict=True):
                whole[b, :, h] = part
    return gradients


def inlay_sides(
    inlay: Inlay, stack: contextlib.ExitStack, problem: Problem, inputs: Sequence[torch.Tensor]
) -> dict[str, Side]:
    """Each library starts from its own forward pass."""
    q, k, v, d_out = inputs
    batch = len(q)
    out, lse = torch.empty_like(q), torch.empty(batch, HEADS, problem.length, device="cuda")
    with inlay.load("attention", [*problem.options(), "lse=true", "--untuned"]) as forward:
        forward(q, k, v, out, lse)
        forward.synchronize()

    def side(deterministic: bool) -> Side:
        code = inlay.bundle(
            "attention_backward", [*problem.options(), f"deterministic={deterministic}"]
        )
        largest = f"batch={batch} q_len={problem.length} kv_len={problem.length}"
        kernel = stack.enter_context(inlay.instance(code, "attention_backward", largest))
        # An element that the kernel leaves unwritten then fails the check.
        gradients = [torch.full_like(q, math.nan) for _ in range(3)]

        def launch() -> Sequence[torch.Tensor]:
            kernel(q, k, v, out, lse, d_out, *gradients)
            return gradients

        # A fault is raised here with its message, rather than later as a bare CUDA error.
        launch()
        kernel.synchronize()
        return launch

    return {"Inlay": side(False), "Deterministic": side(True)}


def cudnn_side(inputs: Sequence[torch.Tensor], causal: bool) -> Side:
    # PyTorch puts heads before tokens. These are views, so the layout in memory is the same.
    q, k, v, d_out = (x.transpose(1, 2).detach().requires_grad_() for x in inputs)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def launch() -> Sequence[torch.Tensor]:
        gradients = torch.autograd.grad(out, (q, k, v), d_out, retain_graph=True)
        return [x.transpose(1, 2) for x in gradients]

    return launch


def table_row(inlay: Inlay, problem: Problem) -> str:
    inputs = [problem.operand() for _ in range(4)]
    exact = reference(inputs, problem.causal)
    with contextlib.ExitStack() as stack:
        sides = inlay_sides(inlay, stack, problem, inputs)
        sides["cuDNN"] = cudnn_side(inputs, problem.causal)
        errors = {}
        for name, launch in sides.items():
            pairs = zip(launch(), exact, strict=True)
            errors[name] = [((own - true).norm() / true.norm()).item() for own, true in pairs]
            if not all(error <= TOLERANCE for error in errors[name]):
                sys.exit(f"{name} is wrong for {problem}: the relative errors are {errors[name]}")
        times = {name: statistics.median(us) for name, us in time_by_turns(sides).items()}
    ratios = (own / peer for own, peer in zip(errors["Inlay"], errors["cuDNN"], strict=True))
    cells = [
        f"{problem.length:,}",
        str(problem.dim),
        "yes" if problem.causal else "no",
        *(f"{problem.tflops(times[name]):.0f}" for name in ("Inlay", "Deterministic", "cuDNN")),
        f"{times['cuDNN'] / times['Inlay']:.3f}x",
        ", ".join(f"{ratio:.2f}x" for ratio in ratios),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inlay", type=Path, help="the inlay command, such as build/bin/inlay")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU.")
    torch.manual_seed(0)
    cudnn = torch.backends.cudnn.version()
    print(
        f"{torch.cuda.get_device_name()}, with cuDNN {cudnn // 10000}.{cudnn // 100 % 100}.\n\n"
        "| Length | Head size | Causal | Inlay, TFLOP/s | Deterministic | cuDNN | Against cuDNN "
        "| Errors of d_q, d_k and d_v against its |\n|---|---|---|---|---|---|---|---|"
    )
    try:
        inlay = Inlay(arguments.inlay)
        for length, dim in SHAPES:
            for causal in (False, True):
                print(table_row(inlay, Problem(length, dim, causal)), flush=True)
    except (InlayError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
