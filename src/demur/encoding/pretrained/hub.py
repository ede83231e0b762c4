"""Loading a model through transformers. Only safetensors are read, and no code is fetched."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch

from demur.errors import DemurError, InputError, import_extra
from demur.randomness import borrowed_global_state

Loaded = TypeVar("Loaded")

IF_MOVED = (
    "If the encoder that this model was trained with has moved, open the model with "
    "demur.load(path, network=demur.Pretrained(new_place)) and save it again."
)
ONE_AT_A_TIME = threading.RLock()
"""While transformers loads a model, it patches torch for the whole process."""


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


@dataclass(frozen=True)
class Repository:
    """One version of an encoder's files, in a folder or on the hub."""

    transformers: ModuleType
    source: str
    commit: str | None
    """A folder has none."""
    folder: Path
    """Where those of its files are that have been fetched."""
    may_fetch: bool

    @property
    def place(self) -> str:
        """For transformers. Given a name, it may ask the hub even for files that it has."""
        return self.source if self.may_fetch else str(self.folder)

    @property
    def revision(self) -> str:
        return self.commit or "main"

    def model(self) -> tuple[Any, list[str]]:
        """The module, and the weights that its checkpoint lacks."""
        model, report = self.transformers.AutoModel.from_pretrained(
            self.place,
            revision=self.revision,
            use_safetensors=True,
            trust_remote_code=False,
            # Named, so that the checkpoint's configuration cannot choose a kernel to fetch.
            attn_implementation="eager",
            dtype=torch.float32,
            output_loading_info=True,
        )
        return model.eval().requires_grad_(False), list(report["missing_keys"])

    def settings(self, name: str, may_fetch: bool) -> Any:
        """A JSON file that an encoder may lack."""
        path = self.folder / name
        if may_fetch and not path.exists():
            with suppress(OSError):
                self.transformers.utils.cached_file(self.source, name, revision=self.revision)
        return json.loads(path.read_bytes()) if path.exists() else {}


def load(source: str, revision: str | None, read: Callable[[Repository], Loaded]) -> Loaded:
    """What `read` makes of the encoder. The hub is asked only for what its cache cannot tell."""
    with loading(source) as transformers:
        if Path(source).is_dir():
            return read(Repository(transformers, source, None, Path(source), may_fetch=False))

        def snapshot(config: str, may_fetch: bool) -> Repository:
            # The hub's cache names each snapshot after its commit.
            folder = Path(config).parent
            return Repository(transformers, source, folder.name, folder, may_fetch)

        if config := _cached_config(source, revision):
            # A snapshot that lacks some files can fail in any way.
            with suppress(Exception):
                return read(snapshot(config, may_fetch=False))
        config = transformers.utils.cached_file(source, "config.json", revision=revision or "main")
        return read(snapshot(config, may_fetch=True))


def _cached_config(source: str, revision: str | None) -> str | None:
    """None for a branch or a tag that is asked for by name, since that may have moved."""
    from huggingface_hub import try_to_load_from_cache

    if revision is not None and not re.fullmatch("[0-9a-f]{40}", revision):
        return None
    found = try_to_load_from_cache(source, "config.json", revision=revision)
    return found if isinstance(found, str) else None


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
    try:
        with ONE_AT_A_TIME:
            transformers = import_extra("transformers", "pretrained", "A pretrained encoder")
            with _quiet(transformers), borrowed_global_state(0), torch.inference_mode(False):
                yield transformers
    except DemurError:
        raise
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise EncoderUnavailableError(f"Cannot load the encoder {source}: {cause}") from error
    except Exception as error:
        # Hub, network and format errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise EncoderUnavailableError(
            f"Cannot load the encoder {source}: {cause} It takes a name on the Hugging Face hub, "
            "or a folder with config.json and model.safetensors."
        ) from error
