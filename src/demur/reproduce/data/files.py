"""Find a data set in the user's folder, or download it into a cache and verify it."""

import hashlib
import http.client
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from demur.atomic import replacing
from demur.cache import cache_folder
from demur.errors import InputError
from demur.limits import MAX_DOWNLOAD_BYTES

TIMEOUT_SECONDS = 60
BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Download:
    """An official file.

    Args:
        path: Where it lies inside the cache, or inside a data folder.
        url: Its home.
        checksum: "md5:..." or "sha256:...".
    """

    path: str
    url: str
    checksum: str

    def matches(self, file: Path) -> bool:
        algorithm, _, expected = self.checksum.partition(":")
        with file.open("rb") as stream:
            digest = hashlib.file_digest(
                stream, lambda: hashlib.new(algorithm, usedforsecurity=False)
            )
        return digest.hexdigest() == expected


class DataFiles:
    """With a `folder`, files come from there and nothing is ever downloaded."""

    def __init__(self, folder: Path | None, verbose: bool = False) -> None:
        if folder is not None and not folder.is_dir():
            raise InputError(f"The data folder {folder} does not exist.")
        self.folder = folder
        self.verbose = verbose

    def get(
        self, download: Download, converted: str | None = None, installed: Path | None = None
    ) -> Path:
        """The official file, or the same data in another form if the folder has it.

        Args:
            download: The official file.
            converted: Where the folder may hold a CSV or NPZ copy. It is preferred.
            installed: Where a system package puts the file.
        """
        names = [download.path] if converted is None else [converted, download.path]
        local = [self.folder / name for name in names] if self.folder else []
        for path in [*local, installed]:
            if path is not None and path.is_file():
                return path
        if self.folder is not None:
            raise InputError(
                f"{self.folder} has no {' or '.join(names)}. Add it from {download.url}, "
                "or leave out --data to have it downloaded."
            )
        cached = cache_folder() / download.path
        if not (cached.is_file() and download.matches(cached)):
            self._fetch(download, cached)
        return cached

    def _fetch(self, download: Download, target: Path) -> None:
        if self.verbose:
            print(f"Downloading {download.url}", file=sys.stderr, flush=True)
        advice = (
            f"Get {target.name} ({download.checksum}) from any mirror and save it as {target}. "
            f"Or save it as DIR/{download.path}, and pass --data DIR."
        )
        try:
            with replacing(target) as partial:
                _copy(download.url, partial)
                if not download.matches(partial):
                    raise InputError(
                        f"{download.url} does not have the checksum {download.checksum}: the "
                        f"transfer broke off, or the file has changed. {advice}"
                    )
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"Cannot download {download.url} ({error}). {advice}") from error


def _copy(url: str, target: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply, target.open("wb") as file:
        while block := reply.read(BLOCK_BYTES):
            if file.tell() + len(block) > MAX_DOWNLOAD_BYTES:
                raise OSError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
            file.write(block)
