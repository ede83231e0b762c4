import hashlib
import http.server
import threading

import pytest

from demur import InputError
from demur.cache import cache_folder
from demur.reproduce.data import files
from demur.reproduce.data.files import DataFiles, Download

CONTENT = b"1 2 3\n" * 1000


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            if self.path == "/missing":
                self.send_error(404)
                return
            self.send_response(302 if self.path == "/moved" else 200)
            self.send_header("Location", "/good")
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            bodies = {"/cut": CONTENT[:100], "/changed": CONTENT[::-1]}
            self.wfile.write(bodies.get(self.path, CONTENT))

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked = []
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def download(server, address, algorithm="sha256"):
    checksum = f"{algorithm}:{hashlib.new(algorithm, CONTENT).hexdigest()}"
    return Download("set/file.data", f"http://127.0.0.1:{server.server_port}/{address}", checksum)


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_file_is_fetched_once(server, algorithm):
    for _ in range(2):
        path = DataFiles(None).get(download(server, "good", algorithm))
        assert path == cache_folder() / "set/file.data"
        assert path.read_bytes() == CONTENT
    assert server.asked == ["/good"]


def test_redirects_are_followed(server):
    assert DataFiles(None).get(download(server, "moved")).read_bytes() == CONTENT


def test_a_damaged_cache_is_fetched_again(server):
    DataFiles(None).get(download(server, "good")).write_bytes(b"damaged")
    assert DataFiles(None).get(download(server, "good")).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("address", "cause"), [("changed", "checksum"), ("cut", "checksum"), ("missing", "404")]
)
def test_a_bad_download_leaves_nothing_and_names_the_way_out(server, address, cause):
    with pytest.raises(InputError, match=rf"{cause}.*DIR/set/file\.data.*--data"):
        DataFiles(None).get(download(server, address))
    assert not any(path.is_file() for path in cache_folder().rglob("*"))


def test_an_oversized_download_is_stopped(server, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        DataFiles(None).get(download(server, "good"))


def test_a_data_folder_never_leads_to_a_download(server, tmp_path):
    with pytest.raises(InputError, match=r"has no tables/file\.csv or set/file\.data"):
        DataFiles(tmp_path).get(download(server, "good"), converted="tables/file.csv")
    assert server.asked == []


def test_an_installed_copy_saves_the_download(server, tmp_path):
    installed = tmp_path / "installed"
    installed.write_bytes(CONTENT)
    assert DataFiles(None).get(download(server, "good"), installed=installed) == installed
    assert server.asked == []


def test_a_missing_data_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        DataFiles(tmp_path / "nowhere")


def test_a_failed_download_says_which_file_to_put_where(server):
    wanted, place = download(server, "missing"), cache_folder() / "set/file.data"
    with pytest.raises(InputError) as refusal:
        DataFiles(None).get(wanted)
    assert f"save it as {place}" in str(refusal.value)
    place.write_bytes(CONTENT)
    assert DataFiles(None).get(wanted) == place
