#!/usr/bin/env python3
"""Compares Inlay's attention with cuDNN's and Pallas's, and prints docs/performance.md's table.

It needs a Hopper GPU, and CUDA builds of PyTorch and JAX.
"""

import argparse
import math
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# isort: split
# After PyTorch, so that the CUDA libraries in the process are those that it was built with.
import jax
from jax.experimental.pallas.ops.gpu import attention_mgpu

from inlay_c import Inlay, InlayError, Instance
from timing import time_by_turns

TOKENS = 16384
CHANNELS = 2048
# As (length, head size). `inlay bench attention` has the first five.
SHAPES = (
    *((4096, 128), (1024, 128), (16384, 128), (4096, 64), (4096, 256)),
    *((4096, 80), (4096, 96), (4096, 192)),
)
# Pallas's kernel has no default tiling, and the one below is for this shape.
PALLAS_SHAPE = (4096, 128)
# Of a row's relative error. Rounding the weights and the output to f16 leaves under 0.001.
TOLERANCE = 0.005

# Runs one implementation, and returns its output as [batch, length, heads, dim].
Side = Callable[[], torch.Tensor | jax.Array]


@dataclass(frozen=True)
class Problem:
    length: int
    dim: int
    causal: bool

    @property
    def heads(self) -> int:
        return CHANNELS // self.dim

    def operand(self) -> torch.Tensor:
        shape = (TOKENS // self.length, self.length, self.heads, self.dim)
        return torch.randn(shape, dtype=torch.float16, device="cuda")

    def tflops(self, microseconds: float) -> float:
        # Two matmuls, of which a causal mask leaves half.
        flops = 4 * TOKENS * self.length * self.heads * self.dim / (2 if self.causal else 1)
        return flops / microseconds / 1e6


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """In f32, and a head at a time, since one head's scores take up to 1 GiB."""
    batch, length, heads, dim = q.shape
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    out = torch.empty_like(q, dtype=torch.float32)
    for b in range(batch):
        for h in range(heads):
            scores = q[b, :, h].float() @ k[b, :, h].float().T / math.sqrt(dim)
            if causal:
                scores.masked_fill_(future, -math.inf)
            out[b, :, h] = scores.softmax(-1) @ v[b, :, h].float()
    return out


def inlay_side(kernel: Instance, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Side:
    # A row that the kernel leaves unwritten then fails the check.
    out = torch.full_like(q, math.nan)

    def launch() -> torch.Tensor:
        kernel(q, k, v, out)
        return out

    # A fault is raised here with its message, rather than later as a bare CUDA error.
    launch()
    kernel.synchronize()
    return launch


def cudnn_side(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Side:
    # PyTorch puts heads before tokens. These are views, so the layout in memory is the same.
    views = [x.transpose(1, 2) for x in (q, k, v)]

    def launch() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(*views, is_causal=causal)
        return out.transpose(1, 2)

    return launch


def pallas_side(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Side:
    config = attention_mgpu.TuningConfig(
        block_q=64,
        block_kv=128,
        max_concurrent_steps=2,
        use_schedule_barrier=not causal,
        causal=causal,
    )
    attend = jax.jit(lambda *operands: attention_mgpu.attention(*operands, config=config))
    # This kernel does not scale its scores, so q is scaled beforehand, outside the timing.
    arrays = [jax.dlpack.from_dlpack(x) for x in (q / math.sqrt(q.shape[-1]), k, v)]
    # JAX may enqueue from another thread, and PyTorch's synchronisation would not wait for that.
    return lambda: attend(*arrays).block_until_ready()


def measure(inlay: Inlay, problem: Problem) -> dict[str, list[float]]:
    """Checks every side's result, and then times them."""
    q, k, v = (problem.operand() for _ in range(3))
    exact = reference(q, k, v, problem.causal)
    settings = [f"heads={problem.heads}", f"dim={problem.dim}", f"causal={problem.causal}"]
    with inlay.load("attention", [*settings, "dtype=f16", "--untuned"]) as kernel:
        sides = {"Inlay": inlay_side(kernel, q, k, v), "cuDNN": cudnn_side(q, k, v, problem.causal)}
        if (problem.length, problem.dim) == PALLAS_SHAPE:
            sides["Pallas"] = pallas_side(q, k, v, problem.causal)
        for name, launch in sides.items():
            out = torch.from_dlpack(launch())
            error = ((out - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()
            if math.isnan(error) or error > TOLERANCE:
                sys.exit(f"{name} is wrong for {problem}: a row's relative error is {error:.2g}")
        return time_by_turns(sides)


def table_row(problem: Problem, rounds: dict[str, list[float]]) -> str:
    tflops = {name: problem.tflops(statistics.median(us)) for name, us in rounds.items()}
    best_peer = max(rate for name, rate in tflops.items() if name != "Inlay")
    spread = max(max(us) / min(us) - 1 for us in rounds.values())
    cells = [
        f"{problem.length:,}",
        str(problem.dim),
        "yes" if problem.causal else "no",
        *(f"{tflops[name]:.0f}" if name in tflops else "" for name in ("Inlay", "cuDNN", "Pallas")),
        f"{tflops['Inlay'] / best_peer:.3f}x",
        f"{spread:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def print_table(inlay: Inlay) -> None:
    cudnn = torch.backends.cudnn.version()
    print(
        f"{torch.cuda.get_device_name()}, with CUDA {torch.version.cuda}, "
        f"PyTorch {torch.__version__}, cuDNN {cudnn // 10000}.{cudnn // 100 % 100} "
        f"and JAX {jax.__version__}.\n\n"
        "| Length | Head size | Causal | Inlay, TFLOP/s | cuDNN | Pallas "
        "| Against the faster | Spread |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    for length, dim in SHAPES:
        for causal in (False, True):
            problem = Problem(length, dim, causal)
            print(table_row(problem, measure(inlay, problem)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inlay", type=Path, help="the inlay command, such as build/bin/inlay")
    parser.add_argument(
        "--runtime", type=Path, help="libinlay_runtime.so, if it is not in ../lib from the command"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU.")
    # Otherwise JAX takes most of the GPU's memory at its first use.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.manual_seed(0)
    try:
        print_table(Inlay(arguments.inlay, arguments.runtime))
    except (InlayError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
