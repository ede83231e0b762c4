"""Where to round coarsely."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16. Emulating them is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # An older PyTorch cannot say, and then float32 is the safe choice.
    found: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(found.get(name, False) for name in ("avx512_bf16", "amx_bf16", "bf16"))
