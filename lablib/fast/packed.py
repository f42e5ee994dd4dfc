"""Linear layers on a CPU, from a second copy of their weights, laid out as the processor reads them.

A stock linear layer rearranges its weights at every call. That is most of its cost when it has few rows, as
in decoding. The copies stand in only while lablib's loop is reading, so the network itself stays stock: its
weights, gradients and hooks are its own. torch's operators for this are private, and not in every build.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lablib import settings
from lablib.fast.in_blocks import forward_in_blocks
from lablib.fast.roomy_cache import SPARE_TOKENS

BUDGET = 1_800_000_000  # bytes, for all the copies and the KV cache together, unless LABLIB_FAST=on
MOST_ROWS = 96  # with more, as in a prompt, the arithmetic is the cost, and packing gains little
FEWEST_STEPS = 8  # a shorter run would not win back the time for packing, or for checking the copies
# Measured on AMD without AVX-512: for one row, `forward_in_blocks` is quicker than a packed copy.
READS_IN_PLACE = not torch.cpu.get_capabilities().get("avx512_f")
HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Kernel:
    """One library's way to pack an (outputs, inputs) weight, and to multiply by the result."""

    name: str
    pack: Callable[[Tensor], Any]
    multiply: Callable[[Tensor, Any, Tensor, Tensor | None], Tensor]  # x, packed, weight, bias
    fewest_rows: int  # below this, the stock layer already goes as fast as memory does
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)
    share: float = 1  # the copy's size, as a share of the weight's


MKL = Kernel(
    "MKL",
    lambda weight: torch.ops.mkl._mkl_reorder_linear_weight(weight, MOST_ROWS),  # as quick for fewer rows
    lambda x, packed, weight, bias: torch.ops.mkl._mkl_linear.default(
        x, packed, weight, bias, x.numel() // x.shape[-1]
    ),
    fewest_rows=2,
)
ONEDNN = Kernel(
    "oneDNN",
    lambda weight: torch.ops.mkldnn._reorder_linear_weight(weight, 16),
    lambda x, packed, _, bias: torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], ""),
    fewest_rows=1,
    dtypes=(torch.float32, torch.bfloat16) if HAS_BFLOAT16 else (torch.float32,),
)


def _multiply_half(x: Tensor, packed: Any, _: Tensor, bias: Tensor | None) -> Tensor:
    product = torch.ops.quantized.linear_dynamic_fp16.default(x, packed)
    return product if bias is None else product.add_(bias)


# Most models are saved in 16 bits, so half of each float32 weight is zeros. This copy leaves those out, which
# halves what a step must read. The arithmetic is still float32.
HALF = Kernel(
    "FBGEMM",
    lambda weight: torch.ops.quantized.linear_prepack_fp16(weight, None),
    _multiply_half,
    fewest_rows=1,
    share=0.5,
)


def fits_in_half(weight: Tensor) -> bool:
    """Whether float16 loses less of any weight than float32's own rounding takes from the largest."""
    low, high = weight.aminmax()
    allowed = max(-low, high) * 2**-24
    return all((rows.half().float().sub_(rows)).abs_().max() <= allowed for rows in weight.split(256))


@cache
def works(kernel: Kernel) -> bool:
    """Whether this build of torch has the kernel, and it gives the stock layer's results."""
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.rand(rows, 96, generator=generator, dtype=torch.float32) for rows in (40, 200))
    weight = weight.half().float()
    with suppress(AttributeError, RuntimeError, NotImplementedError):
        packed = kernel.pack(weight)
        return all(
            torch.allclose(kernel.multiply(x[:rows], packed, weight, None), x[:rows] @ weight.T, rtol=1e-4)
            for rows in (1, 5, 40)
        )
    return False


def chosen_kernel() -> Kernel | None:
    """The one to use here. MKL is slow on other makers' processors, and only x86 has been measured."""
    processor = torch.cpu.get_capabilities()
    is_x86 = bool(processor.get("avx2"))
    if settings.fast() == "off" or not (is_x86 or settings.fast() == "on"):
        return None
    is_intel = any(word in str(processor.get("cpu_name")) for word in ("Intel", "Xeon", "Core"))
    return next(filter(works, (MKL, ONEDNN) if is_intel else (ONEDNN,)), None)


def status() -> str:
    """A sentence that says which path is in use."""
    kernel = chosen_kernel()
    if kernel:
        needs_rows = kernel.fewest_rows > 1 or (kernel is ONEDNN and READS_IN_PLACE)
        scope = "batches and beams" if needs_rows else "all decoding"
        half = f"; by {HALF.name}, for a model that was saved in 16 bits" if works(HALF) else ""
        return f"Fast path: weights packed by {kernel.name}, for {scope} on the CPU{half}"
    reason = "LABLIB_FAST is off" if settings.fast() == "off" else "no packed kernel suits this machine"
    return f"Plain path: {reason}"


@dataclass(frozen=True)
class _Copy:
    kernel: Kernel
    packed: Any
    weight: Tensor  # the original, as (outputs, inputs)
    sums: Tensor  # to notice an edit, which leaves no other sign when it goes through `.data`

    @property
    def size(self) -> float:
        return self.weight.nbytes * self.kernel.share


_copies: WeakKeyDictionary[nn.Module, _Copy] = WeakKeyDictionary()  # the oldest first


def return_free_memory() -> None:
    """glibc keeps what was freed, for reuse. Copies and caches differ in size, so that would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release(keep_bytes: float = 0) -> None:
    """Free the oldest copies, until no more than `keep_bytes` are left."""
    total = sum(each.size for each in _copies.values())
    if _copies and total > keep_bytes:
        while _copies and total > keep_bytes:
            total -= _copies.pop(next(iter(_copies))).size
        return_free_memory()


def _is_plain(layer: Any, kernel: Kernel) -> bool:
    """A pre-hook may change the weight at each call, as pruning does."""
    if type(layer) not in (nn.Linear, Conv1D) or layer._forward_pre_hooks or "forward" in vars(layer):
        return False
    weight = layer.weight
    return type(weight) is nn.Parameter and weight.dtype in kernel.dtypes and weight.is_cpu


class PackedLayers:
    """The quick layers of one run of `steps` steps. Nothing is packed before its first token is out."""

    def __init__(self, network: Any, steps: int) -> None:
        self.network, self.is_forced = network, settings.fast() == "on"
        is_usable = network.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        kernel = chosen_kernel() if is_usable else None
        self.in_place = {}  # for each layer, a `forward` that needs no copy, and so no check for edits
        if kernel is ONEDNN and network.dtype == torch.float32:  # in bfloat16, the stock layer is quicker
            plain = [layer for layer in network.modules() if _is_plain(layer, kernel)]
            self.in_place = {each: forward_in_blocks(each) for each in plain if each.weight.is_contiguous()}
        self.kernel = kernel if steps >= FEWEST_STEPS or self.is_forced else None
        if self.kernel and works(HALF):
            first = next((layer for layer in network.modules() if _is_plain(layer, HALF)), None)
            self.kernel = HALF if first and fits_in_half(first.weight.detach()[:64]) else self.kernel
        self.layers: list[nn.Module] | None = None
        self.has_read = False
        config = network.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self.token_bytes = 2 * config.num_hidden_layers * heads * head * network.dtype.itemsize

    def _pack(self, kernel: Kernel, room: float) -> list[nn.Module]:
        """Bring the copies up to date, for as many layers as there is room for."""
        layers, ours, due = [], {}, {}
        for layer in self.network.modules():
            if _is_plain(layer, kernel) and layer.weight.nbytes * kernel.share <= room:
                room -= layer.weight.nbytes * kernel.share
                layers.append(layer)
                ours[layer] = _copies.pop(layer, None)
        release(room)
        if not all(ours.values()):
            return_free_memory()
        for layer in layers:
            weight, old = layer.weight.detach(), ours.pop(layer)
            sums = weight.sum(dim=1, dtype=torch.float32)
            if old and old.kernel is kernel and old.weight.dtype == weight.dtype and old.sums.equal(sums):
                _copies[layer] = old
            elif kernel is not HALF or fits_in_half(weight):
                due[layer] = weight.T if isinstance(layer, Conv1D) else weight, sums
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for_each: Any = pool.map if kernel is HALF else map  # the others use every core by themselves
            made = for_each(lambda weight: kernel.pack(weight.contiguous()), [w for w, _ in due.values()])
            for layer, packed in zip(due, made, strict=True):
                _copies[layer] = _Copy(kernel, packed, *due[layer])
        return layers

    @contextmanager
    def in_use(self, rows: int, cached_tokens: int) -> Iterator[None]:
        """Use the copies for one pass over `rows` tokens, after which the cache holds `cached_tokens`."""
        spare = min(rows, MOST_ROWS) * SPARE_TOKENS
        room = float("inf") if self.is_forced else BUDGET - (cached_tokens + spare) * self.token_bytes
        is_used = self.kernel and self.has_read and self.kernel.fewest_rows <= rows <= MOST_ROWS
        is_used = is_used and not (rows == 1 and READS_IN_PLACE and self.kernel is ONEDNN)
        if self.kernel and is_used and self.layers is None:
            self.layers = self._pack(self.kernel, room)
        release(room)
        self.has_read = True
        forwards = self.in_place if rows <= MOST_ROWS else {}
        if is_used:
            copied = [layer for layer in self.layers or () if layer in _copies]
            forwards = forwards | {layer: _forward(layer, _copies[layer]) for layer in copied}
        try:
            for layer, forward in forwards.items():
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in forwards:
                vars(layer).pop("forward", None)


def _forward(layer: Any, copy: _Copy) -> Callable[[Tensor], Tensor]:
    bias = layer._parameters.get("bias")
    return lambda x: copy.kernel.multiply(x, copy.packed, copy.weight, bias)


def bytes_read(network: Any) -> float:
    """The bytes of weights that a decode step reads: a linear layer's copy if it has one, or else its own."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | Conv1D)]
    return sum(_copies[layer].size if layer in _copies else layer.weight.nbytes for layer in layers)
