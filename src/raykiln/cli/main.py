"""The entry point: picks the command, and turns its failures into one message."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence

from raykiln.errors import Interrupted, RaykilnError

COMMANDS = {
    "build": "From photos or a video to a page, a splat file and a video.",
    "demo": "Make a small scene, train on it and show the result.",
    "doctor": "Check this machine, and say what to mend.",
    "inspect": "Say what a data set holds, or how a run was trained.",
    "poses": "Find the camera poses of photos or a video.",
    "train": "Train splats or a radiance field, or resume a run.",
    "eval": "Score models on held-out views.",
    "render": "Render pictures or a video.",
    "export": "Write splats as a file, or as a page to share.",
    "bake": "Turn a run into a real-time octree.",
    "tune": "Optimise an octree against the training views.",
    "compress": "Prune and quantise an octree.",
    "view": "Fly round a run or an octree in the browser.",
    "mesh": "Export a coloured mesh or a point cloud.",
    "run": "Run a JNeRF config.",
    "plenoctree": "Run a PlenOctrees command.",
    "fewshot": "Train and use a few-shot classifier.",
}
USER_ERROR = 2


def _usage() -> str:
    rows = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: raykiln COMMAND [options]\n\n"
        "Photos in; a radiance field, a real-time octree, a web page, a mesh or a video out.\n\n"
        f"{rows}\n\n"
        "`raykiln COMMAND --help` lists a command's options. New here? Try `raykiln demo`."
    )


def _fail(message: str, status: int = USER_ERROR) -> int:
    print(f"raykiln: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path or a sign that the terminal's encoding lacks must not fail work that is done.
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("raykiln"))
        return 0
    if name not in COMMANDS:
        return _fail(f"There is no command {name!r}. The commands are: {', '.join(COMMANDS)}.")
    try:
        importlib.import_module(f"raykiln.cli.{name}").main(arguments)
    except RaykilnError as error:
        return _fail(str(error))
    except RuntimeError as error:
        from raykiln.runtime.faults import explain_fault, is_device_fault

        if not is_device_fault(error):
            raise
        return _fail(explain_fault(error))
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except Interrupted as error:
        return _fail(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    return 0
