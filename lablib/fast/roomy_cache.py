"""A layer of the KV cache that grows without being copied."""

from typing import Any

import transformers
from torch import Tensor

SPARE_TOKENS = 32


class RoomyLayer(transformers.DynamicLayer):
    """One layer's keys and values, with spare room at the end. The stock layer copies them at every step."""

    keys: Any
    values: Any
    _written: Any = None
    _room: list[Tensor]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Add the new tokens' keys and values, each (rows, heads, tokens, width), and return all."""
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        old = self.get_seq_length()
        new = old + keys.shape[2]
        # Keys that were reordered, or borrowed from a prefix are no longer those in our own room.
        if self.keys is not self._written or new > self._room[0].shape[2]:
            self._room = []
            for past, x in (self.keys, keys), (self.values, values):
                self._room.append(x.new_empty(*x.shape[:2], new + SPARE_TOKENS, x.shape[3]))
                if old:
                    self._room[-1][:, :, :old] = past
        for_keys, for_values = self._room
        for_keys[:, :, old:new], for_values[:, :, old:new] = keys, values
        self.keys = self._written = for_keys[:, :, :new]
        self.values = for_values[:, :, :new]
        return self.keys, self.values

    def crop(self, *args: Any, **options: Any) -> None:
        """Forget the last tokens. Their places become spare room."""
        is_ours = self.keys is self._written
        super().crop(*args, **options)
        self._written = self.keys if is_ours else None

    def reorder_cache(self, rows: Tensor) -> None:
        """Go on with these rows. Unless their number grows, only those that change place are copied."""
        if self.keys is self._written and len(rows) <= len(self.keys):
            moves = [(place, row) for place, row in enumerate(rows.tolist()) if place != row]
            places, sources = rows.new_tensor(moves).reshape(-1, 2).to(self.keys.device).unbind(dim=1)
            for held in self.keys, self.values:
                held.index_copy_(0, places, held.index_select(0, sources))
            self._room = [room[: len(rows)] for room in self._room]
            self.keys, self.values = self.keys[: len(rows)], self.values[: len(rows)]
            self._written = self.keys
            return
        super().reorder_cache(rows)
        self._room, self._written = [], None  # or the old rows would stay in memory beside the new
