"""Launches Inlay's kernels on PyTorch's tensors, through the C interface of runtime/c.h."""

import contextlib
import ctypes
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch

_TENSOR, _INTEGER, _UNSIGNED, _REAL = range(4)
_FAULTS_REPORT = 1

_DTYPES = {
    torch.float32: b"f32",
    torch.float16: b"f16",
    torch.bfloat16: b"bf16",
    torch.float8_e4m3fn: b"e4m3",
    torch.float8_e5m2: b"e5m2",
    torch.int8: b"i8",
    torch.uint8: b"u8",
    torch.int32: b"i32",
    torch.int64: b"i64",
}


class InlayError(Exception):
    """A failure of the `inlay` command or of a call into the runtime."""


@dataclass(frozen=True)
class Nibbles:
    """A u4 tensor, which PyTorch lacks: each byte holds two elements of the last dimension."""

    pairs: torch.Tensor


Operand: TypeAlias = torch.Tensor | Nibbles | float


class _Argument(ctypes.Structure):
    """Mirrors `inlay_argument`. ctypes keeps alive the arrays that it points to."""

    _fields_ = (
        ("kind", c_int32),
        ("dimensions", c_int32),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("integer", c_int64),
        ("real", c_double),
    )


# Each function's result type, then its parameters' types.
_PROTOTYPES = {
    "inlay_last_error": (c_char_p,),
    "inlay_bundle_parse": (c_int, c_char_p, c_size_t, POINTER(c_void_p)),
    "inlay_bundle_free": (None, c_void_p),
    "inlay_instance_create": (c_int, c_void_p, c_char_p, c_char_p, c_int, POINTER(c_void_p)),
    "inlay_instance_free": (None, c_void_p),
    "inlay_launch": (c_int, c_void_p, c_void_p, POINTER(_Argument), c_size_t),
    "inlay_synchronize": (c_int, c_void_p, c_void_p),
}


def _check(library: ctypes.CDLL, status: int) -> None:
    if status != 0:
        raise InlayError(library.inlay_last_error().decode())


def _to_tensor(
    dtype: bytes, address: int, shape: Sequence[int], strides: Sequence[int]
) -> _Argument:
    sizes = c_int64 * len(shape)
    return _Argument(
        kind=_TENSOR,
        dimensions=len(shape),
        dtype=dtype,
        data=address,
        shape=sizes(*shape),
        strides=sizes(*strides),
    )


def _to_argument(value: Operand) -> _Argument:
    if isinstance(value, int):
        return _Argument(kind=_INTEGER if value < 0 else _UNSIGNED, integer=value)
    if isinstance(value, float):
        return _Argument(kind=_REAL, real=value)
    if isinstance(value, Nibbles):
        *shape, width = value.pairs.shape
        *strides, step = value.pairs.stride()
        if step != 1:
            raise ValueError(f"the bytes of a u4 row must be adjacent, not {step} apart")
        strides = [2 * stride for stride in strides]
        return _to_tensor(b"u4", value.pairs.data_ptr(), [*shape, 2 * width], [*strides, 1])
    return _to_tensor(_DTYPES[value.dtype], value.data_ptr(), value.shape, value.stride())


class Instance:
    """A loaded kernel. Calling it enqueues a launch on PyTorch's current stream."""

    def __init__(self, library: ctypes.CDLL, handle: c_void_p) -> None:
        self._library = library
        self._handle = handle

    def __call__(self, *values: Operand) -> None:
        arguments = (_Argument * len(values))(*map(_to_argument, values))
        stream = torch.cuda.current_stream().cuda_stream
        status = self._library.inlay_launch(self._handle, stream, arguments, len(arguments))
        _check(self._library, status)

    def synchronize(self) -> None:
        """Waits for the stream. Unlike PyTorch's wait, it gives a fault's message and line."""
        stream = torch.cuda.current_stream().cuda_stream
        _check(self._library, self._library.inlay_synchronize(self._handle, stream))


class Inlay:
    """A build of Inlay: its command compiles kernels, and its runtime library loads them."""

    def __init__(self, command: Path, runtime: Path | None = None) -> None:
        self._command = command.resolve(strict=True)
        # A build folder and a pack both have lib/ beside bin/.
        runtime = runtime or self._command.parent.parent / "lib" / "libinlay_runtime.so"
        self._library = ctypes.CDLL(str(runtime.resolve()))
        for name, (result, *parameters) in _PROTOTYPES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, parameters

    def bundle(self, kernel: str, options: Sequence[str]) -> bytes:
        """Runs `inlay bundle KERNEL OPTION...`, which needs no GPU. Any thread may call it."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.inlay")
            self._run("bundle", "-o", str(path), kernel, *options)
            return path.read_bytes()

    @contextlib.contextmanager
    def instance(self, code: bytes, kernel: str, largest_extents: str = "") -> Iterator[Instance]:
        """Loads the bundle's kernel of that name on PyTorch's current GPU."""
        library = self._library
        bundle, instance = c_void_p(), c_void_p()
        try:
            _check(library, library.inlay_bundle_parse(code, len(code), byref(bundle)))
            name, gpu = kernel.encode(), torch.cuda.current_device()
            sizes = largest_extents.encode() or None
            status = library.inlay_instance_create(bundle, name, sizes, gpu, byref(instance))
            _check(library, status)
            yield Instance(library, instance)
        finally:
            library.inlay_instance_free(instance)
            library.inlay_bundle_free(bundle)

    def load(
        self, kernel: str, options: Sequence[str]
    ) -> contextlib.AbstractContextManager[Instance]:
        """Compiles a library kernel, and loads it."""
        return self.instance(self.bundle(kernel, options), kernel)

    def survive_faults(self) -> None:
        """From now on a fault leaves the context alive, and `Instance.synchronize` raises it."""
        gpu = torch.cuda.current_device()
        _check(self._library, self._library.inlay_set_fault_policy(gpu, _FAULTS_REPORT))

    def _run(self, *words: str) -> None:
        done = subprocess.run([self._command, *words], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise InlayError(f"inlay {' '.join(words)} failed:\n{done.stderr.strip()}")
