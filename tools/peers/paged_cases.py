"""Operands for attention over a paged cache, and what it should give."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch


class Operands(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    page_table: torch.Tensor
    kv_lengths: torch.Tensor
    q_offsets: torch.Tensor
    out: torch.Tensor


@dataclass(frozen=True)
class Case:
    name: str
    lengths: tuple[int, ...]
    queries: int = 1
    page: int = 16
    kv_dtype: torch.dtype = torch.bfloat16
    heads: int = 32
    kv_heads: int = 8
    dim: int = 128
    value_dim: int = 128

    @property
    def is_latent(self) -> bool:
        return self.dim != self.value_dim

    @property
    def is_quantized(self) -> bool:
        return self.kv_dtype is not torch.bfloat16

    @property
    def cache_bytes(self) -> int:
        width = self.dim if self.is_latent else self.dim + self.value_dim
        return sum(self.lengths) * self.kv_heads * width * int(self.kv_dtype.itemsize)

    @property
    def flops(self) -> int:
        """Of decoding, where each query sees all of its sequence."""
        return 2 * sum(self.lengths) * self.heads * (self.dim + self.value_dim)

    def options(self) -> list[str]:
        names = ("heads", "kv_heads", "dim", "value_dim", "page")
        kv_dtype = "e4m3" if self.is_quantized else "bf16"
        sizes = [f"{name}={getattr(self, name)}" for name in names]
        return [*sizes, f"kv_dtype={kv_dtype}", "dtype=bf16", "--untuned"]

    def operands(self) -> Operands:
        """The pages are shuffled. A row of `out` that is left unwritten fails the check."""
        counts = [math.ceil(length / self.page) for length in self.lengths]
        rows = torch.randperm(sum(counts)).split(counts)
        table = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)
        tokens = len(self.lengths) * self.queries

        def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
            return torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(dtype)

        def cache(width: int) -> torch.Tensor:
            return normal(self.kv_dtype, sum(counts), self.page, self.kv_heads, width)

        k = cache(self.dim)
        return Operands(
            # A peer may want its queries in the cache's type, which therefore holds them exactly.
            q=normal(self.kv_dtype, tokens, self.heads, self.dim).bfloat16(),
            k=k,
            v=k[..., : self.value_dim] if self.is_latent else cache(self.value_dim),
            page_table=table.to("cuda", torch.int32),
            kv_lengths=torch.tensor(self.lengths, dtype=torch.int32, device="cuda"),
            q_offsets=torch.arange(0, tokens + 1, self.queries, dtype=torch.int32, device="cuda"),
            out=normal(torch.bfloat16, tokens, self.heads, self.value_dim).fill_(math.nan),
        )

    def tokens_of(self, cache: torch.Tensor, x: Operands, sequence: int) -> torch.Tensor:
        """As [length, kv_heads, width], in f32."""
        length = self.lengths[sequence]
        pages = x.page_table[sequence, : math.ceil(length / self.page)]
        # PyTorch does not index tensors of 8-bit floats.
        picked = cache.view(torch.uint8)[pages].view(cache.dtype)
        return picked.float().flatten(0, 1)[:length]

    def reference(self, x: Operands) -> torch.Tensor:
        """In f32, and a KV head at a time, since a prefill's scores are large."""
        out = torch.empty_like(x.out, dtype=torch.float32)
        group = self.heads // self.kv_heads
        for sequence, length in enumerate(self.lengths):
            k, v = self.tokens_of(x.k, x, sequence), self.tokens_of(x.v, x, sequence)
            rows = slice(sequence * self.queries, (sequence + 1) * self.queries)
            future = torch.ones(self.queries, length, dtype=torch.bool, device="cuda")
            future = future.triu(length - self.queries + 1)
            for head in range(self.kv_heads):
                heads = slice(head * group, (head + 1) * group)
                scores = x.q[rows, heads].float().transpose(0, 1) @ k[:, head].T
                weights = (scores / math.sqrt(self.dim)).masked_fill(future, -math.inf).softmax(-1)
                out[rows, heads] = (weights @ v[:, head]).transpose(0, 1)
        return out


DECODING = (
    Case("1 x 4,096", (4096,)),
    Case("1 x 32,768", (32768,)),
    Case("8 x 8,192", (8192,) * 8),
    Case("32 x 4,096", (4096,) * 32),
    Case("256 x 1,024", (1024,) * 256),
    Case("One of 32,768, and 63 of 64 to 3,846", (32768, *range(64, 3847, 61))),
    Case("32 x 4,096, pages of 1", (4096,) * 32, page=1),
    Case("32 x 4,096, pages of 64", (4096,) * 32, page=64),
    Case("32 x 4,096, e4m3", (4096,) * 32, kv_dtype=torch.float8_e4m3fn),
)
PREFILL = (
    Case("4 x 4,096, 16 heads", (4096,) * 4, queries=4096, heads=16, kv_heads=16),
    Case("4 x 4,096, 32 heads and 8 KV heads", (4096,) * 4, queries=4096),
    Case("16 x 1,024, 32 heads and 8 KV heads", (1024,) * 16, queries=1024),
    Case("512 more of 8 x 8,192, likewise", (8192,) * 8, queries=512),
)
LATENT = tuple(
    Case(
        f"{heads} heads, pages of {page}", (4096,) * 64, 1, page, torch.bfloat16, heads, 1, 576, 512
    )
    for heads in (16, 128)
    for page in (64, 16)
)
