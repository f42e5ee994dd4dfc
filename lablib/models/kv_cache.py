"""The KV cache: feeding a model a batch of growing texts without reading any token twice.

For each token that it reads, each layer of a model works out a key and a value, which later tokens look at.
They never change, so the model can keep them, and read only the newest token at each step.
"""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from lablib import fast
from lablib.background import ONE_PASS_AT_A_TIME
from lablib.fast.direct import direct_step
from lablib.fast.packed import PackedLayers
from lablib.fast.roomy_cache import RoomyLayer
from lablib.models.model import Model

PADDING = -1
# The share of a lone text at which going on from a prefix is as quick as starting again.
WORTH_REUSING = 1 / 3


@dataclass(frozen=True)
class Prefix:
    """Tokens that the model has read, with their keys and values. Any number of prompts can start from it."""

    ids: tuple[int, ...]
    cache: Any  # None for a model whose cache cannot be shared

    def start(self, length: int, rows: int) -> Any:
        """A cache of the first `length` tokens for `rows` texts. It borrows the tensors and copies none."""
        cache = copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        if length < len(self.ids):
            cache.crop(length - len(self.ids))
        for layer in cache.layers:
            layer.keys = layer.keys.expand(rows, -1, -1, -1)
            layer.values = layer.values.expand(rows, -1, -1, -1)
        return cache


def shared_length(*texts: Sequence[int]) -> int:
    """How many tokens all the texts have in common at their start."""
    return len(os.path.commonprefix([tuple(text) for text in texts]))  # it takes any sequences


class KVCache:
    """A batch of texts in the middle of being read. `logits` (rows, vocabulary) scores what comes next.

    It is right only for a model that attends to every earlier token; `families` knows which do. `steps` says
    how many more reads are planned.
    """

    def __init__(
        self, model: Model, prompts: Sequence[Sequence[int]], prefix: Prefix | None = None, steps: int = 0
    ) -> None:
        self.model = model
        # Two speed tricks, which change no result. Without them, every read is `_last_logits`.
        self.packed = PackedLayers(model.network, steps)
        self.direct = direct_step(model.network) if steps else None
        # Newer releases of transformers call this argument `cache`, and warn about the old name.
        self.cache_name = "cache" if model.takes("cache") else "past_key_values"
        self.cache: Any = transformers.DynamicCache()
        if fast.is_on():
            self.cache.layer_class_to_replicate = RoomyLayer

        # Equal prompts are read once, and so is a start that all of them share.
        different = list(dict.fromkeys(map(tuple, prompts)))
        shared = different[0][: shared_length(*different)]
        if prefix is None and len(different) > 1 and shared:
            prefix = Prefix(shared, KVCache(model, [shared]).cache)
        known = prefix.ids if prefix and prefix.cache is not None else ()
        # A prompt's last token is always read here, because a cache keeps no logits.
        reused = [shared_length(known, ids[:-1]) for ids in different]
        # Going on from a prefix takes a mask, and with one, attention also scores the later tokens that it
        # must ignore. A lone text that is read from its start needs none.
        if len(different) == 1 and reused[0] < WORTH_REUSING * len(different[0]):
            reused = [0]

        # (rows, places in the cache): True where the place holds a token of that row.
        self.mask = torch.arange(max(reused)) < torch.tensor(reused)[:, None]
        if prefix and max(reused):
            self.cache = prefix.start(max(reused), len(different))
        self.read([ids[length:] for ids, length in zip(different, reused, strict=True)])
        self.keep([different.index(tuple(ids)) for ids in prompts])

    @torch.inference_mode()
    def read(self, tokens: Sequence[Sequence[int]], scored: int = 1) -> Tensor:
        """Add tokens to each row, and return the (rows, scored, vocabulary) logits after the last `scored`.

        Short rows are padded on the left, and the mask hides the padding.
        """
        width = max(map(len, tokens))
        ids = torch.tensor([[PADDING] * (width - len(row)) + list(row) for row in tokens])
        self.mask = torch.cat([self.mask, ids != PADDING], dim=1)
        positions = self.mask.cumsum(dim=1)[:, -width:] - 1  # padding does not count
        with ONE_PASS_AT_A_TIME, self.packed.in_use(ids.numel(), self.mask.numel()):
            if self.direct and width == 1 and self.cache.get_seq_length():
                mask = None if self.mask.all() else self.mask[:, None, None]
                logits = self.direct(self.cache, ids[:, 0], positions[:, 0], mask)[:, None]
            else:
                logits = self._last_logits(ids.clamp(min=0), positions.clamp(min=0), scored)
        logits = self.model.checked(logits)
        self.logits = logits[:, -1]
        return logits

    def _last_logits(self, ids: Tensor, positions: Tensor, scored: int) -> Tensor:
        """Run the network on (rows, new tokens), and return (rows, scored, vocabulary)."""
        device = self.model.network.device
        output = self.model.network(
            input_ids=ids.to(device),
            attention_mask=self.mask.to(device),
            position_ids=positions.to(device),
            use_cache=True,
            # An index, because a count leaves a strided view, for which torch goes through the output weights
            # once for each row. In bfloat16 it copies them each time, which takes gigabytes.
            logits_to_keep=torch.arange(ids.shape[1] - scored, ids.shape[1], device=device),
            **{self.cache_name: self.cache},  # the model adds to it in place
        )
        return output.logits[:, -scored:]

    @torch.inference_mode()
    def rewind(self, count: int) -> None:
        """Forget the last `count` places of every row. `logits` is out of date until the next read."""
        if count:
            self.cache.crop(-count)
            self.mask = self.mask[:, :-count]

    @torch.inference_mode()
    def keep(self, rows: list[int]) -> None:
        """Go on with these rows, in this order. A row may be named more than once."""
        if rows != list(range(len(self.mask))):
            self.cache.reorder_cache(torch.tensor(rows))
            self.mask, self.logits = self.mask[rows], self.logits[rows]
