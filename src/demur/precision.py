"""Where to round coarsely, and results that do not depend on the caller's choice of that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def without_autocast() -> Iterator[None]:
    """Under a caller's `torch.autocast`, scores would be rounded more than calibrated ones."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16. Emulating them is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # An older PyTorch cannot say, and then float32 is the safe choice.
    found: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(found.get(name, False) for name in ("avx512_bf16", "amx_bf16", "bf16"))
