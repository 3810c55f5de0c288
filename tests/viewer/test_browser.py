import sys
import webbrowser

import pytest

from raykiln.viewer.browser import can_open_browser


@pytest.mark.parametrize(
    ("platform", "variable", "expected"),
    [
        ("linux", "LANG", False),
        ("linux", "DISPLAY", True),
        ("linux", "WAYLAND_DISPLAY", True),
        ("linux", "BROWSER", True),
        ("darwin", "LANG", True),
        ("darwin", "SSH_CONNECTION", False),
    ],
)
def test_a_browser_needs_a_display(monkeypatch, platform, variable, expected):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "SSH_CONNECTION":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "C")
    monkeypatch.setattr(webbrowser, "get", lambda: None)
    monkeypatch.setattr(sys, "platform", platform)
    assert can_open_browser() is expected
