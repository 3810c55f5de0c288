import http.client
import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from raykiln.errors import RaykilnError
from raykiln.viewer import server
from raykiln.viewer.site import export_site, path_for_commands, tree_site


def ask(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, body, names)
    with connection.getresponse() as response:
        return response.status, response.read()


@pytest.fixture(scope="module")
def url(tree_file):
    def echo(request, is_waiting):
        return json.dumps([request, is_waiting()]).encode(), {}

    with server.serving(tree_site(tree_file()), "127.0.0.1", 0, echo) as url:
        yield url


def test_it_serves_the_page_and_the_tree_but_not_where_that_is(url, tree_file):
    assert b"<canvas" in ask(url, "/?anything")[1]
    scene = ask(url, "/scene.json")[1]
    assert ask(url, "/" + json.loads(scene)["tree"]) == (200, tree_file().read_bytes())
    assert tree_file().parent.name.encode() not in scene


@pytest.mark.parametrize("path", ["/../server.py", "/%2e%2e/server.py", "/tree/", "/SH4.npz"])
def test_it_serves_nothing_else(url, path):
    assert ask(url, path)[0] == 404


def test_another_sites_name_is_refused(url):
    assert ask(url, "/scene.npz", Host="elsewhere.invalid")[0] == 403
    assert ask(url, "/frame", b"", Host="elsewhere.invalid")[0] == 403


@pytest.mark.parametrize(
    ("header", "listening_on", "known"),
    [
        ("localhost:9000", "127.0.0.1", True),
        ("[::1]:7470", "127.0.0.1", True),
        ("192.0.2.7:7470", "0.0.0.0", True),
        ("Studio.invalid", "studio.invalid", True),
        ("192.0.2.7:7470", "127.0.0.1", False),
        ("localhost.elsewhere.invalid", "127.0.0.1", False),
        ("elsewhere.invalid", "0.0.0.0", False),
        ("[", "127.0.0.1", False),
        ("", "0.0.0.0", False),
    ],
)
def test_known_hosts(header, listening_on, known):
    assert server.is_known_host(header, listening_on) is known


def test_a_frame_request_is_short_json(url):
    as_json = {"Content_Type": "application/json"}
    assert ask(url, "/frame", b"[1]", **as_json) == (200, b"[[1], true]")
    assert ask(url, "/frame", b"[1]", Content_Type="text/plain")[0] == 415
    assert ask(url, "/frame", b"", Content_Length="5000", **as_json)[0] == 400
    for body in b"{", b"\xff", b"[" * 4000:
        assert ask(url, "/frame", body, **as_json)[0] == 400


def test_commands_name_a_model_from_the_working_folder_or_not_at_all(tmp_path, monkeypatch):
    (here := tmp_path / "project").mkdir()
    monkeypatch.chdir(here)
    assert path_for_commands(Path("runs/lego/")) == "runs/lego"
    assert path_for_commands(here / "runs" / "lego") == "runs/lego"
    assert path_for_commands(Path("../private/lego")) == "lego"


def test_a_busy_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(RaykilnError, match=f"Port {port} is in use"):
            server.serving({}, "127.0.0.1", port).__enter__()
        monkeypatch.setattr(server, "DEFAULT_PORT", port)
        with server.serving({"a.json": lambda: 1}, "127.0.0.1", None) as url:
            assert ask(url, "/a.json") == (200, b"1")


def test_an_export_replaces_an_export_but_not_another_site(tree_file, tmp_path):
    for kind in "SH1", "SH4":
        export_site(tree_site(tree_file(kind)), tmp_path / "site")
    assert (tmp_path / "site" / "scene.npz").read_bytes() == tree_file("SH4").read_bytes()
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(RaykilnError, match=r"would replace .*index\.html"):
        export_site(tree_site(tree_file()), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index.html", "site"]
