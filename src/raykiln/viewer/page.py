"""The viewer and a scene of splats as one HTML file, which works from a disk and fetches nothing.

The page's modules become data: URLs in an import map, so they need no bundling. The scene follows
in base64, in parts, so that web/embedded.js can show progress while a slow connection brings it.
"""

import base64
import html
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from raykiln.splats.formats import decode_splats
from raykiln.viewer import coarse
from raykiln.viewer.poster import Poster, poster_of
from raykiln.viewer.site import COARSE, WEB, page_files

_PART_BYTES = 3 << 16
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; "
    "img-src data:; worker-src blob:; base-uri 'none'"
)
_GUARD = "guard.js"
_JAVASCRIPT = "text/javascript;charset=utf-8"


def page_bytes(splat_bytes: bytes, suffix: str, title: str) -> bytes:
    """`splat_bytes` is a splat file, of the format that `suffix` names."""
    name = f"scene{suffix}"
    scene = decode_splats(splat_bytes, name)
    description = {"name": title, "splats": name, "bytes": len(splat_bytes)}
    parts = list(_parts(name, splat_bytes))
    if preview := coarse.coarse_file(scene, len(splat_bytes)):
        description["coarse"] = COARSE + coarse.SUFFIX
        parts[:0] = _parts(COARSE + coarse.SUFFIX, preview)
    icon = _data_url("image/svg+xml", _source("icon.svg").encode())
    markup = re.findall(r"<body[^>]*>(.*)</body>", _source("index.html"), re.DOTALL)[0]
    heading = '<h1 id="name">'
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>',
        *_head(title, icon, poster_of(scene, len(splat_bytes))),
        '</head>\n<body class="visitor published" data-state="loading">',
        markup.replace("icon.svg", icon).replace(heading, heading + html.escape(title)),
        f'<script type="application/json" id="scene">{_script_json(description)}</script>',
        f"<script>\n{_source(_GUARD)}</script>",
        f'<script type="importmap">{_script_json({"imports": _modules()})}</script>',
        '<script type="module" async>import "main.js";</script>',
        *parts,
        "<template></template>",  # shows that the last part is whole
        "</body>\n</html>\n",
    ]
    return "\n".join(lines).encode(errors="replace")


def _head(title: str, icon: str, poster: Poster) -> list[str]:
    picture = _data_url("image/webp", poster.webp)
    return [
        '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1, viewport-fit=cover">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{html.escape(title)}</title>",
        f'<meta property="og:title" content="{html.escape(title)}">',
        '<meta property="og:description" content="A 3D scene to look around in.">',
        f'<link rel="icon" href="{icon}">',
        f"<style>\n{_source('style.css')}{_source('visitor.css')}",
        f"#poster {{ background-color: {poster.surround}; background-image: url({picture}); }}",
        "</style>",
    ]


def _source(name: str) -> str:
    return (WEB / name).read_text(encoding="utf-8")


def _data_url(content_type: str, content: bytes) -> str:
    return f"data:{content_type};base64,{base64.b64encode(content).decode()}"


def _script_json(value: Any) -> str:
    """JSON in which no text can end its <script> element."""
    return json.dumps(value).replace("<", "\\u003c")


def _modules() -> dict[str, str]:
    names = [name for name in page_files() if name.endswith(".js") and name != _GUARD]
    return {name: _data_url(_JAVASCRIPT, _module(name).encode()) for name in names}


def _module(name: str) -> str:
    """Its source, with imports by the import map's names: a data: URL has no folder."""

    def by_name(relative: re.Match[str]) -> str:
        return f'from "{posixpath.normpath(posixpath.join(name, "..", relative[1]))}"'

    return re.sub(r'from "(\.[^"]+)"', by_name, _source(name))


def _parts(name: str, content: bytes) -> Iterator[str]:
    for start in range(0, len(content), _PART_BYTES):
        last = " data-last" if start + _PART_BYTES >= len(content) else ""
        text = base64.b64encode(content[start : start + _PART_BYTES]).decode()
        yield f'<script type="text/plain" data-file="{name}"{last}>{text}</script>'
