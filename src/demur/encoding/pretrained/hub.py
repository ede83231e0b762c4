"""Loading a model through transformers. Only safetensors are read, and no code is fetched."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from demur.errors import DemurError, InputError, import_extra
from demur.randomness import borrowed_global_state

IF_MOVED = (
    "If the encoder that this model was trained with has moved, open the model with "
    "demur.load(path, network=demur.Pretrained(new_place)) and save it again."
)


class EncoderUnavailableError(InputError):
    """A pretrained encoder cannot be found or fetched."""


def in_full(source: str) -> str:
    """A folder is recorded in full, so that the model opens from any other."""
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else source


def file_stamps(source: str) -> tuple[int, ...]:
    """What tells that a folder has changed since it was loaded."""
    folder = Path(source)
    if not folder.is_dir() and (folder.is_absolute() or source.startswith((".", "~"))):
        raise EncoderUnavailableError(f"The encoder's folder {source} does not exist.")
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return tuple(file.stat().st_mtime_ns for file in files)


@contextmanager
def _quiet(transformers: ModuleType) -> Iterator[None]:
    """Without the report on unused classifier weights, which are expected."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def loading(source: str) -> Iterator[ModuleType]:
    """Yields transformers, and words its failures for the user."""
    transformers = import_extra("transformers", "pretrained", "A pretrained encoder")
    try:
        with _quiet(transformers), borrowed_global_state(0), torch.inference_mode(False):
            yield transformers
    except DemurError:
        raise
    except Exception as error:
        # Hub, network and format errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise EncoderUnavailableError(
            f"Cannot load the encoder {source}: {cause} It takes a name on the Hugging Face hub, "
            "or a folder with config.json and model.safetensors."
        ) from error


def commit_of(transformers: ModuleType, source: str, revision: str | None) -> str | None:
    """What a branch or tag stands for now. The hub's cache names each snapshot after its commit."""
    if Path(source).is_dir():
        return None
    config = transformers.utils.cached_file(source, "config.json", revision=revision or "main")
    return Path(config).parent.name


def load_model(transformers: ModuleType, source: str, commit: str | None) -> tuple[Any, list[str]]:
    """The module, and the weights that its checkpoint lacks."""
    model, report = transformers.AutoModel.from_pretrained(
        source,
        revision=commit or "main",
        use_safetensors=True,
        trust_remote_code=False,
        # Named, so that the checkpoint's configuration cannot choose a kernel to fetch.
        attn_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
    )
    return model.eval().requires_grad_(False), list(report["missing_keys"])


def hash_weights(source: str, model: nn.Module, missing: list[str]) -> bytes:
    """The pooler is never used. Any other weight that is `missing` would be random."""
    if missing := sorted(key for key in missing if "pooler" not in key):
        raise InputError(f"{source} lacks some of its model's weights, such as {missing[0]}.")
    # Sorted by content, because the weights' names and order vary between versions of transformers.
    weights = (w for name, w in model.state_dict().items() if "pooler" not in name)
    return b"".join(sorted(hashlib.sha256(w.numpy().tobytes()).digest() for w in weights))
