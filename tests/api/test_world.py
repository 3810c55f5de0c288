"""A scene that is both tiny and far from the origin gives what an ordinary one does, in its place.

float32's step at ORIGIN is larger than the whole scene, and its densities overflow float16.
"""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import trimesh

import raykiln
from raykiln.api.load import load_model
from raykiln.api.world import scene_info_in_world
from raykiln.evaluation.metrics import psnr
from raykiln.geometry.bounds import Bounds
from raykiln.geometry.placement import IDENTITY, Placement
from raykiln.runs.checkpoint import write_checkpoint
from raykiln.runs.folder import RunFolder
from raykiln.splats.formats import write_splats
from raykiln.splats.gaussians import SplatScene
from raykiln.splats.transform import placed
from raykiln.training.saved import SavedRun
from tests.splats.clouds import random_scene

ORIGIN = np.array([583.3, 45070.7, 35.1])
UNIT = 2.0**-14
BOX = np.array([[-0.6, -0.7, -0.5], [0.2, 0.7, 0.6]])
SMALL = {"batch_samples": 4096, "log2_entries": 12}


def moved(points):
    return ORIGIN + UNIT * np.asarray(points, np.float64)


def moved_back(points):
    return (np.asarray(points, np.float64) - ORIGIN) / UNIT


@pytest.fixture(scope="module")
def moved_scene(tiny_scene, tmp_path_factory):
    folder = shutil.copytree(tiny_scene, tmp_path_factory.mktemp("moved") / "scene")
    for path in folder.glob("transforms_*.json"):
        document = json.loads(path.read_text())
        for frame in document["frames"]:
            pose = np.array(frame["transform_matrix"])
            pose[:3, 3] = moved(pose[:3, 3])
            frame["transform_matrix"] = pose.tolist()
        path.write_text(json.dumps(document))
    return folder


@pytest.fixture(scope="module")
def moved_run(tiny_run, moved_scene, tmp_path_factory):
    """The very weights of `tiny_run`, so that the two can be compared closely."""
    saved = SavedRun.read(RunFolder(tiny_run))
    placement = Placement(tuple(ORIGIN), UNIT)
    info = dataclasses.replace(saved.state.scene_info, placement=placement, data=str(moved_scene))
    saved = dataclasses.replace(saved, state=saved.state._replace(scene_info=info))
    folder = RunFolder(tmp_path_factory.mktemp("moved_run"))
    write_checkpoint(folder.checkpoint, saved.to_checkpoint())
    return folder.path


@pytest.mark.parametrize(
    ("centre", "radius", "expected"),
    [
        ((0.5, -2, 1), 1.5, IDENTITY),
        ((-51, -37, 660), 325, IDENTITY),  # DTU, in millimetres
        ((583000, 4507000, 35), 40, Placement((583000, 4507000, 35))),
        ((0, 1e-4, 0), 1.5e-4, Placement(unit=2**-13)),
        ((0, 0, 0), 50_000, Placement(unit=2**15)),
    ],
)
def test_only_a_far_tiny_or_huge_scene_is_placed(centre, radius, expected):
    assert Placement.fitting(Bounds.around(centre, radius)) == expected


@pytest.mark.parametrize("options", [SMALL, {"model": "splat"}], ids=["ngp", "splat"])
def test_training_does_as_well(tiny_scene, moved_scene, tmp_path, options):
    scores = []
    for number, scene in enumerate((tiny_scene, moved_scene)):
        raykiln.train(scene, tmp_path / str(number), steps=40, **options)
        scores.append(raykiln.evaluate(tmp_path / str(number)).psnr)
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


def test_a_given_box_is_in_the_world_and_the_run_resumes(moved_scene, tmp_path):
    box = tuple(moved(BOX).flat)
    raykiln.train(moved_scene, tmp_path, steps=2, box=box, **SMALL)
    assert raykiln.train(moved_scene, tmp_path, steps=4, box=box, **SMALL).steps == 4
    bounds = raykiln.load(tmp_path).scene_info.bounds
    np.testing.assert_allclose(moved_back([bounds.low, bounds.high]), BOX, atol=1e-5)


def test_cameras_and_depths_are_in_the_world(tiny_run, moved_run):
    eye = np.array([2.5, -2.0, 1.5])
    camera = raykiln.Camera.looking_at(eye, (0, 0, 0), size=(32, 24))
    moved_camera = raykiln.Camera.looking_at(moved(eye), ORIGIN, size=(32, 24))
    expected = raykiln.load(tiny_run).render(camera)
    found = raykiln.load(moved_run).render(moved_camera)
    solid = expected.opacity > 0.5
    assert solid.sum() > 50
    np.testing.assert_allclose(found.colour, expected.colour, atol=0.01)
    np.testing.assert_allclose(found.depth[solid], UNIT * expected.depth[solid], rtol=0.01)


@pytest.mark.parametrize("from_file", [True, False])
def test_render(tiny_scene, tiny_run, moved_scene, moved_run, tmp_path, from_file):
    def depth(scene, run, name):
        path = {"poses": scene / "transforms_val.json"} if from_file else {"frames": 2}
        raykiln.render(run, tmp_path / name, depth=True, size=(24, 24), **path)
        return np.load(tmp_path / name / "depth" / "0001.npy")

    expected = depth(tiny_scene, tiny_run, "near")
    assert np.count_nonzero(expected) > 30
    np.testing.assert_allclose(depth(moved_scene, moved_run, "far") / UNIT, expected, atol=0.01)


def test_bake_tune_and_compress(tiny_run, moved_run, tmp_path):
    near, far = tmp_path / "near.npz", tmp_path / "far.npz"
    raykiln.bake(tiny_run, near, resolution=32, box=tuple(BOX.flat))
    raykiln.bake(raykiln.load(moved_run), far, resolution=32, box=tuple(moved(BOX).flat))
    assert raykiln.evaluate(far).psnr == pytest.approx(raykiln.evaluate(near).psnr, abs=0.02)

    expected = raykiln.compress(near, tmp_path / "small-near.npz")
    found = raykiln.compress(far, tmp_path / "small-far.npz")
    assert found.psnr == pytest.approx(expected.psnr, abs=0.05)

    tuned = raykiln.tune(far, tmp_path / "tuned.npz", run=moved_run, seconds=0.3)
    assert raykiln.evaluate(tuned.out).psnr > raykiln.evaluate(far).psnr - 0.05
    assert (
        load_model(tuned.out).scene_info.cameras[0].is_like(load_model(near).scene_info.cameras[0])
    )


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_a_mesh_lies_in_the_world(tiny_run, moved_run, tmp_path, suffix):
    near = raykiln.mesh(tiny_run, tmp_path / f"near{suffix}", resolution=16, box=tuple(BOX.flat))
    box = tuple(moved(BOX).flat)
    far = raykiln.mesh(moved_run, tmp_path / f"far{suffix}", resolution=16, box=box)
    assert far.voxel == pytest.approx(UNIT * near.voxel, rel=1e-4)
    assert far.level == pytest.approx(near.level / UNIT, rel=1e-2)
    expected, found = (trimesh.load(report.out, process=False).bounds for report in (near, far))
    np.testing.assert_allclose(moved_back(found), expected, atol=0.01)


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_spz_holds_splats_in_any_unit(tmp_path, capsys, unit):
    scene = random_scene(degree=0, cameras=6)
    zoom = Placement(unit=unit)
    info = scene_info_in_world(dataclasses.replace(scene.scene_info, placement=zoom))
    write_splats(tmp_path / "a.ply", SplatScene(placed(scene.splats, zoom), info))
    raykiln.export(tmp_path / "a.ply", tmp_path / "a.spz", keep_floaters=True)
    expected, found = (
        raykiln.load(tmp_path / name).render(info.cameras[1]) for name in ("a.ply", "a.spz")
    )
    assert psnr(found.to_uint8(), expected.to_uint8()) > 40
    raykiln.export(tmp_path / "a.ply", tmp_path / "world.spz", frame="world")
    assert "Leave out --frame world" in " ".join(capsys.readouterr().err.split())
