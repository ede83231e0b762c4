"""Results that do not depend on how the caller has set up PyTorch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_callers_device: ContextVar[torch.device | None] = ContextVar("callers_device", default=None)
_is_standard: ContextVar[bool] = ContextVar("is_standard", default=False)


class ProcessWide:
    """A change to a setting that all threads share. The last thread to leave undoes it."""

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._undo = ExitStack()
        self._n_inside = 0
        self.former: Any = None
        """What the change yielded."""

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self.former = self._undo.enter_context(self._change())
            self._n_inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._undo.close()


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[torch.dtype]:
    former = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield former
    finally:
        torch.set_default_dtype(former)


@contextmanager
def _full_float32() -> Iterator[None]:
    """By default cuDNN rounds to TF32, which would move a score by more than a tie."""
    backends: Any = torch.backends
    operations = (
        *(backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn),
        *(backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn),
    )
    with ExitStack() as undo:
        coarse = [each for each in operations if each.fp32_precision in ("tf32", "bf16")]
        for operation in coarse:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # PyTorch has older switches too, and refuses to read them unless they agree with the newer.
        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                backends.cudnn.allow_tf32 = False
                undo.callback(setattr, backends.cudnn, "allow_tf32", True)
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                undo.callback(torch.set_float32_matmul_precision, precision)
        for operation in coarse:
            operation.fp32_precision = "ieee"
        yield


@contextmanager
def _no_cudnn() -> Iterator[None]:
    former = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = former


_FLOAT32 = ProcessWide(lambda: _default_dtype(torch.float32))
_FULL_PRECISION = ProcessWide(_full_float32)
WITHOUT_CUDNN = ProcessWide(_no_cudnn)


@contextmanager
def standard_torch() -> Iterator[None]:
    """New tensors are float32 on the CPU, and nothing rounds more coarsely than its type."""
    if _is_standard.get():
        # One call comes here a dozen times, which would be a twentieth of the time for one row.
        yield
        return
    with ExitStack() as stack:
        stack.callback(_is_standard.reset, _is_standard.set(True))
        stack.enter_context(_FLOAT32)
        stack.enter_context(_FULL_PRECISION)
        if (default := torch.get_default_device()).type != "cpu":
            stack.callback(_callers_device.reset, _callers_device.set(default))
            stack.enter_context(torch.device("cpu"))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def in_standard_torch(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For whatever the user calls. Unlike contextlib's, this wrapper hides no warning's source."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with standard_torch():
            return function(*args, **kwargs)

    return wrapper


@contextmanager
def callers_torch() -> Iterator[None]:
    """The caller's default type and device again, for the caller's own model."""
    with ExitStack() as stack:
        stack.callback(_is_standard.reset, _is_standard.set(False))
        stack.enter_context(_FLOAT32)
        if _FLOAT32.former != torch.float32:
            stack.enter_context(_default_dtype(_FLOAT32.former))
        if (device := _callers_device.get()) is not None:
            stack.enter_context(device)
        yield
