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

TIMEOUT_VARIABLE = "DEMUR_RANK_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 600


class RankError(DemurError, RuntimeError):
    """Another process of the run failed, or did not answer in time."""


def choose_device(name: Any) -> torch.device:
    """The device that the user's `device` argument stands for, in this process."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f'device must be "auto", "cpu" or like "cuda:0"; got {name!r}.') from error
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"demur runs on CPUs and CUDA GPUs, not on {name!r}.")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is {name!r}, but PyTorch finds no CUDA GPU.")
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        n_ranks = max(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), device.index + 1)
        if n_ranks > torch.cuda.device_count():
            raise InputError(
                f"{n_ranks} processes run on this machine, which has {torch.cuda.device_count()} "
                "GPU(s). Start one process for each GPU, or use --device cpu."
            )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {name!r}, but PyTorch finds {torch.cuda.device_count()} GPU(s)."
        )
    return device


class Ranks(Reduction):
    """This process's place among `size` processes that each take an equal share of a batch."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        """The caller's process group, or the one that `torchrun` asks for, or none."""
        if not (dist.is_available() and dist.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
                return cls()
            seconds = float(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS))
            if device.type == "cuda":
                torch.cuda.set_device(device)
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
        if self.size == 1:
            return part
        summed = part.detach().clone(memory_format=torch.contiguous_format)
        _talk(dist.all_reduce, summed)
        return summed + self.size * (part - part.detach())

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
