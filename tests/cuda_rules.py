"""CUDA's rules about devices, kept on a CPU.

A tensor is "on the GPU" if its memory has a tag. The numbers are the CPU's, so this finds a tensor
on the wrong device, and says nothing of a real GPU's kernels.
"""

from contextlib import contextmanager
from unittest import mock

import torch
import torch._dynamo  # As it loads, it asks about the real devices.
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from demur import randomness

CUDA = torch.device("cuda", 0)
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "baddbmm")


def tensors_in(*values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def is_tagged(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "tag")


def tagged(result):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            tensor.untyped_storage().tag = True
    return result


def is_cuda(device):
    return device is not None and torch.device(device).type == "cuda"


class PlacedGenerator(torch.Generator):
    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        self.claimed = CUDA if is_cuda(device) else torch.device("cpu")

    @property
    def device(self):
        return self.claimed


class Operators(TorchDispatchMode):
    """Sees every kernel, backward ones too. It checks the arguments, and tags the results."""

    n_on_gpu = 0
    is_transferring = False
    is_in_gpu_call = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.overloadpacket.__name__
        tensors = tensors_in(args, kwargs)
        # An operator's own scratch tensors are made on its device.
        is_on_gpu = any(map(is_tagged, tensors)) if tensors else self.is_in_gpu_call
        if self.is_transferring or not is_on_gpu or name in ("copy_", "set_"):
            return function(*args, **kwargs)
        self.n_on_gpu += 1
        with torch._C.DisableTorchFunction():
            self.check(name, args, tensors)
        return tagged(function(*args, **kwargs))

    @staticmethod
    def check(name, args, tensors):
        indices = args[1] if name in TAKE_HOST_INDICES and is_tagged(args[0]) else ()
        for tensor in tensors:
            is_written = name.endswith("_") and tensor is args[0]
            is_scalar = (tensor.ndim == 0 or tensor.numel() == 0) and not is_written
            if not (is_tagged(tensor) or is_scalar or any(tensor is i for i in indices)):
                raise RuntimeError(f"{name} has tensors on two devices.")
        if name in PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f"CUDA has no {name} for {tensors[0].dtype}.")


class Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, operators):
        context.operators = operators
        operators.is_transferring = True
        copy = tensor.clone()
        operators.is_transferring = False
        return copy if is_tagged(tensor) else tagged(copy)

    @staticmethod
    def backward(context, gradient):
        return Transfer.apply(gradient, context.operators), None


class Functions(TorchFunctionMode):
    """Sees every call from Python, and answers those that name a device."""

    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        is_method = bool(args) and isinstance(args[0], torch.Tensor)
        is_own = is_method and is_tagged(args[0])
        if is_method and name in ("to", "cpu", "cuda"):
            return self.moved(name, *args, **kwargs)
        if is_own and name == "__get__" and function.__self__.__name__ in PROPERTIES:
            return PROPERTIES[function.__self__.__name__]
        if is_own and name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on a GPU.")
        if name == "_parse_to":
            return function(*args, **kwargs)

        device = kwargs.get("device")
        is_on_gpu = is_cuda(device) if device else any(map(is_tagged, tensors_in(args)))
        generator = kwargs.get("generator")
        if generator is not None and is_cuda(generator.device) != is_on_gpu:
            raise RuntimeError(f"{name} has a generator of another device.")
        if is_cuda(device):
            return tagged(function(*args, **kwargs | {"device": "cpu"}))
        self.operators.is_in_gpu_call = is_on_gpu
        try:
            result = function(*args, **kwargs)
        finally:
            self.operators.is_in_gpu_call = False
        return tagged(result) if is_own and name in ("new_tensor", "__deepcopy__") else result

    def moved(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            to_gpu, dtype = name == "cuda", None
        elif args and isinstance(args[0], torch.Tensor):
            to_gpu, dtype = is_tagged(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            to_gpu = is_tagged(tensor) if device is None else is_cuda(device)
        tensor = tensor.to(dtype or tensor.dtype, copy=copy)
        return tensor if is_tagged(tensor) == to_gpu else Transfer.apply(tensor, self.operators)


@contextmanager
def cuda_rules():
    """Within the block PyTorch seems to have one GPU. Yields what counts its kernels."""
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "init": None,
        "_lazy_init": None,
    }
    cuda = {name: mock.Mock(return_value=answer) for name, answer in answers.items()}
    operators = Operators()
    with (
        mock.patch.multiple(torch.cuda, default_generators=[PlacedGenerator(CUDA)], **cuda),
        mock.patch.object(randomness, "Generator", PlacedGenerator),
        operators,
        Functions(operators),
    ):
        yield operators
