"""The user's tensors, wherever they are, as NumPy can read them."""

from typing import Any


def without_tensors(given: Any) -> Any:
    """A tensor, or each in a list of them, as an array. Anything else stays as it is."""
    if isinstance(given, list | tuple) and given and hasattr(given[0], "requires_grad"):
        return list(map(without_tensors, given))
    if not hasattr(given, "requires_grad"):
        return given
    tensor = given.detach().cpu().to_dense()
    # NumPy has no bfloat16 and no float8.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()
