import pytest
import torch

from clsweep.learners.devices import BFLOAT16_INSTRUCTIONS, choose_precision


@pytest.mark.parametrize(
    ("instructions", "precision"),
    [("avx2", "float32"), *((name, "bfloat16") for name in ("avx512_bf16", "amx_bf16", "bf16"))],
)
def test_bfloat16_is_used_where_the_cpu_has_it(instructions, precision, monkeypatch):
    assert set(BFLOAT16_INSTRUCTIONS) & set(torch.cpu.get_capabilities())
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True})
    assert choose_precision(torch.device("cpu"), exact=False) == precision
    assert choose_precision(torch.device("cpu"), exact=True) == "float32"
