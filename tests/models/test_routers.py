import pytest
import torch

import lablib
from lablib import moe, settings
from lablib.errors import BadInput
from lablib.models.loading import _load
from lablib.models.routers import read_routing


@pytest.mark.slow
def test_our_routing_reproduces_granites_gate_weights():
    granite = _load(settings.MOE_MODEL, "cpu", torch.bfloat16)  # uncached, so that it is freed
    routing = read_routing(granite, "def mean(values): return sum(values) / 12")
    assert routing.logits.shape == (24, len(routing.pieces), 32) and routing.top_k == 8
    top = routing.logits.topk(9).values
    clear = top[..., 7] > top[..., 8]
    assert clear.float().mean() > 0.95
    ours = moe.sparse_routing(routing.logits, 8)
    assert torch.equal(ours[clear] > 0, routing.weights[clear] > 0)
    torch.testing.assert_close(ours[clear], routing.weights[clear], rtol=2**-7, atol=0)


def test_a_model_without_routers_is_refused():
    with pytest.raises(BadInput, match="no routers"):
        read_routing(lablib.load(settings.BASE_MODEL), "Hello")
