"""Every address here is that of a server on loopback."""

import hashlib
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from pcssl import PcsslError
from pcssl.cli import app
from pcssl.data.downloads import download
from pcssl.data.mirrors import DOWNLOADS, Archive
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.shapes import opened


@pytest.fixture
def server(tmp_path, monkeypatch):
    write_modelnet(tmp_path / "source" / "set")
    content = Path(
        shutil.make_archive(tmp_path / "source", "zip", tmp_path / "source")
    ).read_bytes()
    bodies = {"good": content, "cut": content[:100], "wrong": content[::-1], "huge": content * 9}
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(kind := self.path.split("/")[1])
            if kind not in bodies:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(max(len(content), len(bodies[kind]))))
            self.end_headers()
            return self.wfile.write(bodies[kind])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))

        def address(kind):
            port = deaf.getsockname()[1] if kind == "dead" else httpd.server_port
            return f"http://127.0.0.1:{port}/{kind}"

        def publish(*kinds):
            checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
            archive = Archive(
                "set.zip",
                checksum,
                len(content),
                tuple(f"{address(kind)}/set.zip" for kind in kinds),
            )
            for name, entry in list(DOWNLOADS.items()):
                monkeypatch.setitem(
                    DOWNLOADS, name, entry._replace(archive=entry.archive and archive)
                )

        publish("good")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(publish=publish, address=address, asked=asked, content=content)
        httpd.shutdown()


def test_failing_mirrors_are_passed_over_and_the_name_then_opens_the_data(server):
    server.publish("dead", "missing", "cut", "wrong", "good", "unneeded")
    path = download("modelnet40")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [server.content]
    assert download("ModelNet40") == path
    assert server.asked == ["missing", "cut", "wrong", "good"]
    assert len(opened("modelnet40").read("train")) == 30


def test_each_failure_is_named_and_nothing_is_left(tmp_path, server):
    server.publish("dead", "missing", "cut", "wrong", "huge")
    with pytest.raises(
        PcsslError, match=r"(?s)cannot be reached.*404.*was cut.*wrong checksum.*larger"
    ):
        download("modelnet40", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_another_file_of_that_name_is_not_replaced(tmp_path, server):
    (tmp_path / "set.zip").write_text("mine")
    with pytest.raises(PcsslError, match="checksum is not the published one"):
        download("modelnet40", tmp_path)
    assert (tmp_path / "set.zip").read_text() == "mine"


@pytest.mark.parametrize("name", ["scanobjectnn", "s3dis", "s3dis-rooms", "shapenet"])
def test_a_set_behind_a_form_is_not_fetched_unasked(server, name):
    with pytest.raises(PcsslError, match="at https://"):
        download(name)
    assert not server.asked


def test_opening_a_name_never_downloads(server):
    with pytest.raises(PcsslError, match="Run `pcssl data download modelnet40`"):
        opened("modelnet40")
    assert not server.asked


def test_the_command_takes_a_mirror_and_accepted_terms(tmp_path, server):
    server.publish("wrong")
    arguments = ["data", "download", "s3dis", "--accept-terms", "--out", "out"]
    result = CliRunner().invoke(app, [*arguments, "--mirror", server.address("good")])
    assert (result.exit_code, server.asked) == (0, ["good"])
    assert (tmp_path / "out" / "set.zip").read_bytes() == server.content
