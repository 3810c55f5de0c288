"""Opening the page for the user."""

import os
import sys
import threading
import webbrowser

from raykiln.runtime.progress import note


def can_open_browser() -> bool:
    """Whether a browser started here would appear in front of the user."""
    if os.environ.get("BROWSER"):  # remote editors set this, and forward the page
        return True
    if sys.platform in ("darwin", "win32"):
        return "SSH_CONNECTION" not in os.environ
    # With no display, Python would start a text browser in the terminal.
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    try:
        webbrowser.get()
    except webbrowser.Error:
        return False
    return True


def announce(url: str, browser: bool) -> None:
    note(f"The viewer is at {url}")
    if browser and can_open_browser():
        # Some launchers return only when the browser is closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
