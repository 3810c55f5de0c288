# Written by `python -m tests.public.write_stub`, from the verbs and their settings.

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from torch import Tensor

from raykiln.api.build import BuildReport
from raykiln.api.compress import CompressReport
from raykiln.api.demo import DemoReport
from raykiln.api.doctor import DoctorReport
from raykiln.api.evaluate import EvalReport
from raykiln.api.export import ExportReport
from raykiln.api.fewshot_eval import FewshotScore
from raykiln.api.fewshot_predict import FewshotPredictions
from raykiln.api.fewshot_train import FewshotTrainReport
from raykiln.api.inspect import InspectReport
from raykiln.api.mesh import MeshReport
from raykiln.api.octree_files import OctreeReport
from raykiln.api.poses import PosesReport
from raykiln.api.render import RenderReport
from raykiln.api.train_report import TrainReport
from raykiln.api.tune import TuneReport
from raykiln.api.view import ViewReport
from raykiln.errors import RaykilnError as RaykilnError
from raykiln.fewshot.tasks import Tasks
from raykiln.geometry.camera import Camera as Camera
from raykiln.protocols import LoadedModel, Renderer
from raykiln.training.record import RunReport
from raykiln.volume.field import Field as Field

def bake(
    run: str | Path | Renderer,
    out: str | Path,
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    box: tuple[float, float, float, float, float, float] | None = None,
    box_axes: tuple[float, float, float, float, float, float, float, float, float] | None = None,
    resolution: int | None = None,
    sh_degree: int | None = None,
    keep: Literal["weight", "density"] = "weight",
    threshold: float = 0.02,
    samples: int = 4,
    ndc: bool = False,
) -> OctreeReport:
    """Write an .npz from a run, or from what `load` gave. `options` are those of BakeSettings."""

def build(
    source: str | Path,
    out: str | Path,
    *,
    quality: Literal["draft", "good", "best"] = "good",
    subject: bool = False,
    title: str | None = None,
    mesh: bool = False,
    view: bool = False,
    frames: int = 100,
    lens: Literal["ordinary", "fisheye"] = "ordinary",
    thorough: bool = False,
    port: int | None = None,
    host: str = "127.0.0.1",
    browser: bool = True,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
) -> BuildReport:
    """Make a page, a splat file and a video in the folder `out`, of photos, a video or a data set.

    The same call goes on from wherever an earlier one was stopped.
    """

def compress(
    tree: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    max_size: str | None = None,
    coarseness: float | None = None,
) -> CompressReport:
    """Write the compressed .npz. `options` are the fields of CompressSettings."""

def demo(
    out: str | Path = "raykiln-demo",
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    seconds: float = 20.0,
    size: int = 256,
) -> DemoReport:
    """Ray trace a data set into `out`, train on it, and bake, tune and compress an octree."""

def doctor() -> DoctorReport:
    """Check this machine and each of its cards afresh. Kernels are tried in a child process."""

def evaluate(
    model: str | Path | Renderer,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    split: Literal["train", "val", "test"] = "test",
    downscale: float | None = None,
    background: Literal["auto", "white", "black"] = "auto",
    align: bool = False,
    lpips: bool = False,
) -> EvalReport:
    """Score `model` on `data`, which is by default the data set that it was trained on.

    Scores and pictures go to `out`: by default RUN/eval/SPLIT, or TREE-eval/SPLIT beside TREE.npz,
    or nowhere for a model that is already loaded. `options` are the fields of EvalSettings.
    """

def export(
    model: str | Path | Renderer,
    out: str | Path,
    *,
    box: tuple[float, float, float, float, float, float] | None = None,
    box_axes: tuple[float, float, float, float, float, float, float, float, float] | None = None,
    subject: bool = False,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    max_size: str | None = None,
    title: str | None = None,
    frame: Literal["upright", "world"] = "upright",
    keep_floaters: bool = False,
) -> ExportReport:
    """Write a splat run, or a splat file, in the format that `out` ends in.

    `options` are the fields of ExportSettings.
    """

def fewshot_eval(
    run: str | Path,
    data: str | Path | None = None,
    *,
    cnfg: str | Path | None = None,
    split: Literal["test", "val"] = "test",
    tasks: int = 600,
    ways: int | None = None,
    shots: int | None = None,
    queries: int | None = None,
    inner_steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> FewshotScore:
    """Score a run on seeded tasks from its own data set, or from `data`.

    `options` are those of `raykiln fewshot eval`. They and `data` override the config `cnfg`.
    """

def fewshot_predict(
    run: str | Path,
    support: str | Path,
    images: str | Path | Iterable[str | Path],
    *,
    device: str = "auto",
) -> FewshotPredictions:
    """Label `images` (files, folders or zips) with the names of the class folders in `support`."""

def fewshot_train(
    data: str | Path | None,
    out: str | Path,
    *,
    cnfg: str | Path | None = None,
    learner: Literal["trident", "protonet"] = "trident",
    ways: int = 5,
    shots: int = 1,
    queries: int = 3,
    images: Literal["auto", "drawings", "photos"] = "auto",
    size: int | None = None,
    meta_batch: int | None = None,
    learning_rate: float = 0.003,
    attfex: Literal["pooled", "positional", "off"] = "pooled",
    inner_steps: int = 1,
    inner_rate: float = 0.0005,
    first_order: bool = False,
    warm_start: float = 0.6,
    val_tasks: int = 200,
    seed: int = 0,
    seconds: float | None = None,
    steps: int | None = None,
    device: str = "auto",
) -> FewshotTrainReport:
    """Train on the classes in `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln fewshot train`. They and `data` override the config `cnfg`.
    """

def gen_tasks(
    dataname: str,
    root: str | Path,
    image_transforms: Callable[[Tensor], Tensor] | None = None,
    target_transforms: Callable[[Tensor], Tensor] | None = None,
    download: bool = False,
    *,
    n_ways: int,
    k_shots: int,
    q_shots: int,
    mode: str = "train",
    classes: Iterable[int] | None = None,
    num_tasks: int = -1,
    seed: int = 0,
) -> Tasks:
    """Seeded tasks for a training loop of your own, with the arguments of TRIDENT's loader.

    `classes` replaces `mode`: places in the sorted names of all classes. Nothing is downloaded.
    """

def inspect(
    data: str | Path,
    out: str | Path | None = None,
    *,
    format: Literal[
        "auto", "blender", "transforms", "colmap", "llff", "nsvf", "idr", "mipnerf"
    ] = "auto",
    downscale: float | None = None,
    holdout: int = 8,
    posed_as: Literal["auto", "stored", "upright"] = "auto",
    alpha: Literal["auto", "empty", "unknown"] = "auto",
) -> InspectReport | RunReport:
    """Read a data set, check its images, and draw its cameras and bounds to the picture `out`.

    `options` are the fields of DataSettings. By default the picture goes to the cache folder.
    Given a run folder, it reports that run's settings and progress instead.
    """

def load(
    path: str | Path, *, device: str = "auto", backend: str = "auto", field: Field | None = None
) -> LoadedModel:
    """Open a run folder, an octree or a splat file. A run of your own field needs `field`."""

def mesh(
    run: str | Path | Renderer,
    out: str | Path,
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    box: tuple[float, float, float, float, float, float] | None = None,
    box_axes: tuple[float, float, float, float, float, float, float, float, float] | None = None,
    resolution: int = 256,
    method: Literal["auto", "density", "fusion"] = "auto",
    level: float | None = None,
    min_piece: float = 0.01,
    points: bool = False,
    upright: bool = False,
    subject: bool = False,
    faces: int | None = None,
    texture: int | None = None,
    watertight: bool = False,
    size: float | None = None,
) -> MeshReport:
    """Write a .ply, .obj, .glb or .stl file. `options` are the fields of MeshSettings."""

def poses(
    source: str | Path,
    out: str | Path,
    *,
    frames: int = 100,
    lens: Literal["ordinary", "fisheye"] = "ordinary",
    thorough: bool = False,
) -> PosesReport:
    """Find the cameras of a folder of photos or a video, and write a COLMAP data set to `out`.

    `options` are the fields of PosesSettings. A finished result of the same call is reused, and
    one that was stopped goes on from its last finished stage.
    """

def render(
    model: str | Path | Renderer,
    out: str | Path,
    *,
    box: tuple[float, float, float, float, float, float] | None = None,
    box_axes: tuple[float, float, float, float, float, float, float, float, float] | None = None,
    subject: bool = False,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    poses: str | Path | None = None,
    path: Literal["auto", "orbit", "spiral", "tour"] = "auto",
    distance: float | None = None,
    elevation: float | None = None,
    frames: int | None = None,
    size: tuple[int, int] | None = None,
    fps: float | None = None,
    background: str | None = None,
    rgba: bool = False,
    depth: bool = False,
    normals: bool = False,
) -> RenderReport:
    """Write a video if `out` ends in .mp4, and otherwise PNGs into that folder.

    `options` are the fields of RenderSettings. No data set is needed.
    """

def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    field: Field | None = None,
    format: Literal[
        "auto", "blender", "transforms", "colmap", "llff", "nsvf", "idr", "mipnerf"
    ] = "auto",
    downscale: float | None = None,
    holdout: int = 8,
    posed_as: Literal["auto", "stored", "upright"] = "auto",
    alpha: Literal["auto", "empty", "unknown"] = "auto",
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    frames: int = 100,
    lens: Literal["ordinary", "fisheye"] = "ordinary",
    thorough: bool = False,
    port: int | None = None,
    host: str = "127.0.0.1",
    browser: bool = True,
    model: str = "ngp",
    seconds: float | None = None,
    steps: int | None = None,
    view: bool = False,
    box: tuple[float, float, float, float, float, float] | None = None,
    seed: int = 0,
    memory: str = "2GB",
    save_every: float = 20.0,
    refine: Literal["none", "cameras", "exposure", "all"] = "none",
    learning_rate: float | None = None,
    batch_samples: int | None = None,
    log2_entries: int | None = None,
    antialias: bool = False,
    appearance: bool = False,
    sh_degree: int | None = None,
    sg_lobes: int | None = None,
    nerf_width: int = 256,
    nerf_depth: int = 8,
    nerf_head: Literal["sh", "view"] = "sh",
    nerf_rays: int = 1024,
    nerf_coarse_samples: int = 64,
    nerf_fine_samples: int = 128,
    nerf_sparsity: float = 0.001,
    nerf_sparsity_length: float = 0.05,
    nerf_sparsity_points: int = 10000,
    nerf_final_rate: float = 0.01,
    nerf_warm_up_steps: int = 0,
    nerf_warm_up_start: float = 0.01,
    max_splats: int | None = None,
    grid_resolution: int | None = None,
) -> TrainReport:
    """Train on the data set `data` into the folder `out`, resuming the run if one is there.

    `options` are those of `raykiln train`. A run remembers its own, and its data, so `train(run)`
    resumes it. `field` trains a field of your own.
    """

def tune(
    tree: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    run: str | Path | Renderer | None = None,
    *,
    device: str = "auto",
    backend: Literal["auto", "reference"] = "auto",
    seconds: float = 60.0,
    memory: str = "2GB",
) -> TuneReport:
    """Write the best tree found. `data` is by default the data set that the tree came from.

    `run` gives what lies outside the tree's box. `options` are the fields of TuneSettings.
    """

def view(
    model: str | Path,
    *,
    on_ready: Callable[[ViewReport], None] | None = None,
    port: int | None = None,
    host: str = "127.0.0.1",
    browser: bool = True,
    export: str | Path | None = None,
    device: str = "auto",
) -> ViewReport:
    """Serve a run, an octree or a splat file until Ctrl-C; with `export`, write a site instead.

    `on_ready` is called as soon as the page can be opened. `options` are those of `raykiln view`.
    """
