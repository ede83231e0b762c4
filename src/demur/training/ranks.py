"""The processes of a data-parallel run. Alone, every operation is the identity."""

import atexit
import datetime
import gc
import importlib
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from demur.errors import DemurError, InputError
from demur.method.base import Reduction
from demur.notices import warn

TIMEOUT_VARIABLE = "DEMUR_RANK_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 600


class RankError(DemurError, RuntimeError):
    """Another process of the run failed, or did not answer in time."""


def choose_device(name: Any, is_for_training: bool = True) -> torch.device:
    """The device that the user's `device` argument stands for, in this process."""
    is_auto = name == "auto"
    if is_auto:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f'device must be "auto", "cpu" or like "cuda:0"; got {name!r}.') from error
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise InputError(f"demur runs on CPUs and CUDA GPUs, not on {name!r}.")
    if not torch.cuda.is_available():
        raise InputError(f"device is {name!r}, but PyTorch finds no CUDA GPU.")
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {name!r}, but PyTorch finds {torch.cuda.device_count()} GPU(s)."
        )
    # One process of several cannot turn to the CPU alone.
    if (rank := _local_rank()) is not None and (is_for_training or device.index is None):
        return _device_of_rank(device, rank)
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        if not is_auto:
            raise unusable_gpu(error) from error
        warn(f"demur runs on the CPU, because the GPU cannot be used: {_first_line(error)}")
        return torch.device("cpu")
    return device


def unusable_gpu(error: Exception) -> InputError:
    return InputError(
        f'The GPU cannot be used: {_first_line(error)} Use --device cpu (in Python: device="cpu").'
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].removesuffix(".") + "."


def _local_rank() -> int | None:
    """This process's number on its machine, if it is one of a run's several."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"])
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        # The caller started the group, and may have chosen each process's GPU.
        return torch.cuda.current_device() or dist.get_rank() % torch.cuda.device_count()
    return None


def _device_of_rank(asked: torch.device, rank: int) -> torch.device:
    """NCCL needs a GPU of its own for each process."""
    n_gpus = torch.cuda.device_count()
    if asked.index == 0 and rank > 0 and n_gpus > 1:
        raise InputError(
            'Each process needs a GPU of its own, but several ask for "cuda:0". Ask for "cuda".'
        )
    if asked.index is not None:
        return asked
    n_ranks = max(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), rank + 1)
    if n_ranks > n_gpus:
        raise InputError(
            f"{n_ranks} processes run on this machine, which has {n_gpus} GPU(s). "
            "Start one process for each GPU, or use --device cpu."
        )
    return torch.device("cuda", rank)


class Ranks(Reduction):
    """This process's place among `size` processes that each take an equal share of a batch."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        """The caller's process group, or the one that `torchrun` asks for, or none."""
        has_group = dist.is_available() and dist.is_initialized()
        is_asked = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "MASTER_ADDR" in os.environ
        if not (has_group or is_asked):
            return cls()
        if device.type == "cuda" and device.index is not None:
            # NCCL sends objects through the current device, whichever one trains.
            torch.cuda.set_device(device)
        if not has_group:
            seconds = float(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS))
            backend = "nccl" if device.type == "cuda" else "gloo"
            # Imported later, as the optimisers do, it would hold the group in default arguments.
            importlib.import_module("torch.distributed.nn")
            _talk(dist.init_process_group, backend, timeout=datetime.timedelta(seconds=seconds))
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size())

    def share(self, index: Tensor) -> Tensor:
        """This process's part of the batches `index` [..., B].

        Where B does not divide evenly, the first rows are repeated to fill the last part.
        """
        if self.size == 1:
            return index
        length = index.shape[-1]
        each = max(-(-length // self.size), 2)
        return index[..., torch.arange(self.rank * each, (self.rank + 1) * each) % length]

    def total(self, part: Tensor) -> Tensor:
        return part if self.size == 1 else _Total.apply(part)

    def average_in_place(self, tensors: Iterable[Tensor]) -> None:
        if self.size == 1 or not (tensors := list(tensors)):
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        _talk(dist.all_reduce, flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape) / self.size)

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`, in every process."""
        values = [value] * self.size
        if self.size > 1:
            _talk(dist.all_gather_object, values, _on_cpu(value))
        return values


class _Total(torch.autograd.Function):
    """Each process may use the sum in its own way, so the gradients are summed too."""

    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return _summed(part)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _summed(gradient)


def _summed(part: Tensor) -> Tensor:
    summed = part.detach().clone(memory_format=torch.contiguous_format)
    _talk(dist.all_reduce, summed)
    return summed


def _leave() -> None:
    """End the group's threads now. One that outlived the interpreter would abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()  # the threads end with the last reference, and a traceback may hold one


def _on_cpu(value: Any) -> Any:
    """Otherwise each process would unpack every other's tensors onto that other's GPU."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, Tensor) else value


def _talk(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    try:
        operation(*args, **kwargs)
    except RuntimeError as error:
        detail = str(error).splitlines()[0]
        raise RankError(f"Another process of this run failed or fell silent: {detail}") from error
