"""The library kernels' benchmark suites, with operands that are made on the GPU."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from graph_timing import sets_to_rotate
from inlay_c import Nibbles, Operand

Tensors = list[torch.Tensor]
WEIGHT_GROUP = 128


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype)


@dataclass(frozen=True)
class Problem:
    kernel: str
    parameters: Mapping[str, object]
    inputs: Callable[[], Tensors]
    output: Callable[[], torch.Tensor]

    @property
    def words(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.parameters.items()]

    def __str__(self) -> str:
        return " ".join([self.kernel, *self.words])

    def rotation(self) -> list[Tensors]:
        """Sets of inputs, each followed by an output."""
        sets = [[*self.inputs(), self.output()]]
        count = sets_to_rotate(sum(tensor.nbytes for tensor in sets[0]))
        return sets + [[*self.inputs(), self.output()] for _ in range(count - 1)]

    def for_inlay(self, operands: Tensors) -> list[Operand]:
        return [Nibbles(each) if each.dtype == torch.uint8 else each for each in operands]


def dense(m: int, n: int, k: int, layout: str) -> Problem:
    b_shape = (k, n) if layout == "kn" else (n, k)
    sizes = {"m": m, "n": n, "k": k, "b_layout": layout}
    return Problem("matmul", sizes, lambda: [normal(m, k), normal(*b_shape)], lambda: normal(m, n))


def attention(length: int, dim: int, causal: str) -> Problem:
    def tensor() -> torch.Tensor:
        return normal(16384 // length, length, 2048 // dim, dim, dtype=torch.float16)

    sizes = {"batch": 16384 // length, "q_len": length, "kv_len": length, "heads": 2048 // dim}
    parameters = {**sizes, "dim": dim, "causal": causal}
    return Problem("attention", parameters, lambda: [tensor() for _ in range(3)], tensor)


def row_kernel(kernel: str, vectors: int, rows: int = 32768, width: int = 8192) -> Problem:
    def inputs() -> Tensors:
        return [normal(rows, width), *(normal(width) for _ in range(vectors))]

    return Problem(kernel, {"rows": rows, "width": width}, inputs, lambda: normal(rows, width))


def grouped(groups: int, m: int, n: int, k: int) -> Problem:
    """Each row picks its group at random, so groups are ragged."""

    def inputs() -> Tensors:
        counts = torch.bincount(torch.randint(groups, (m,)) + 1, minlength=groups + 1)
        return [normal(m, k), normal(groups, n, k), counts.cumsum(0).to("cuda", torch.int32)]

    sizes = {"groups": groups, "m": m, "n": n, "k": k}
    return Problem("grouped_matmul", sizes, inputs, lambda: normal(m, n))


def four_bit(m: int, n: int, k: int) -> Problem:
    def inputs() -> Tensors:
        codes = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
        return [normal(m, k), codes, normal(n, k // WEIGHT_GROUP)]

    sizes = {"m": m, "n": n, "k": k, "group": WEIGHT_GROUP, "zeros": "false"}
    return Problem("quantized_matmul", sizes, inputs, lambda: normal(m, n))


DENSE = [
    *(dense(size, size, size, "kn") for size in (1024, 2048, 4096, 8192)),
    dense(1024, 4096, 4096, "kn"),
    dense(4096, 8192, 4096, "kn"),
    dense(3072, 576, 4096, "kn"),
    dense(4000, 4008, 4104, "kn"),
    dense(4096, 28672, 4096, "nk"),
    dense(4096, 4096, 14336, "nk"),
    dense(512, 6144, 4096, "nk"),
    dense(128, 14336, 4096, "nk"),
    dense(16, 8192, 8192, "nk"),
]
ATTENTION = [
    attention(length, dim, causal)
    for (length, dim), causal in itertools.product(
        ((4096, 128), (1024, 128), (16384, 128), (4096, 64), (4096, 256)), ("false", "true")
    )
]
ROWS = [row_kernel("rms_norm", 1), row_kernel("softmax", 0)]
GROUPED = [
    grouped(8, 8192, 14336, 4096),
    grouped(128, 32768, 1536, 2048),
    grouped(128, 32768, 2048, 768),
    grouped(32, 8192, 4096, 7168),
    grouped(128, 256, 1536, 2048),
]
FOUR_BIT = [four_bit(m, n, 8192) for n in (8192, 28672) for m in (1, 16, 128, 1024)]
