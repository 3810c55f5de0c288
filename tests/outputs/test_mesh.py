import dataclasses
import json
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from raykiln.api.mesh import mesh
from raykiln.cli.main import main
from raykiln.demo_scene.orrery import orrery
from raykiln.demo_scene.shapes import Sphere
from raykiln.demo_scene.tracer import Solid, distance_to, surface_points
from raykiln.errors import RaykilnError
from raykiln.geometry.sphere import sphere_directions
from raykiln.octree.npz import write_octree
from raykiln.outputs.mesh.grid import BLOCK, Grid, SparseGrid
from tests.outputs.analytic import FALLOFF, AnalyticModel, colour_at
from tests.trees import ball_tree

CENTRE, RADIUS = np.array([0.2, -0.1, -0.15]), 0.6
BALL = Solid(Sphere(CENTRE, RADIUS), None)
SPECK = Solid(Sphere((-0.8, 0.3, 0.3), 0.05), None)


@pytest.fixture(scope="module")
def ball():
    return AnalyticModel([BALL], size=64)


def reload(path):
    loaded = trimesh.load(path, process=False)
    return next(iter(loaded.geometry.values())) if isinstance(loaded, trimesh.Scene) else loaded


def chamfer(found, solids, offset=0.0):
    """From the surface that lies `offset` outside the solids."""
    vertices = found.vertices - offset * found.vertex_normals
    to_truth = np.abs(distance_to(solids, vertices[::7])).mean()
    to_mesh = KDTree(vertices).query(surface_points(solids, 200_000))[0].mean()
    return (to_truth + to_mesh) / 2


@settings(max_examples=5)
@given(st.tuples(*[st.sampled_from([12, BLOCK, BLOCK + 1, BLOCK + 9])] * 3), st.integers(0, 99))
def test_blocks_give_the_seamless_mesh_of_one_whole_grid(shape, seed):
    grid = Grid(np.zeros(3), 1.0, np.array(shape))
    waves = np.random.default_rng(seed).normal(0, 0.4, (3, 6))
    volume, whole = SparseGrid(grid, closed=True), np.empty(grid.blocks * BLOCK, np.float32)
    for key in np.ndindex(*grid.blocks):
        volume.put(key, np.round(np.sin(grid.points(key) @ waves).mean(1), 1))
        whole[*(slice(BLOCK * at, BLOCK * (at + 1)) for at in key)] = volume.blocks[key]
    found = trimesh.Trimesh(*volume.surface(), process=False)
    expected = trimesh.Trimesh(*marching_cubes(whole, 0)[:2], process=False)
    assert (found.vertices.shape, found.faces.shape) == (
        expected.vertices.shape,
        expected.faces.shape,
    )
    assert found.volume == pytest.approx(abs(expected.volume), rel=1e-4)
    assert (np.unique(found.edges_sorted, axis=0, return_counts=True)[1] % 2 == 0).all()


def test_blocks_are_blurred_as_one_whole_grid_would_be():
    grid = Grid(np.zeros(3), 1.0, np.array([2 * BLOCK, BLOCK, 2 * BLOCK]))
    samples = SparseGrid(grid, closed=True)
    for key in np.ndindex(*grid.blocks):
        samples.put(key, np.sin(grid.points(key) @ [0.3, 0.2, 0.5]))

    def whole(sparse):
        return np.block([[[sparse.blocks[x, 0, z] for z in (0, 1)]] for x in (0, 1)]).astype(float)

    expected = gaussian_filter(whole(samples), 2, radius=5, mode="constant", cval=-1)
    inner = np.s_[1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(whole(samples.blurred(2))[inner], expected[inner], atol=3e-3)


def test_the_demo_scene_is_meshed_within_half_a_voxel_and_faces_outward(tmp_path):
    solids = orrery()
    report = mesh(AnalyticModel(solids, views=16, size=96), tmp_path / "orrery.ply", resolution=256)
    found = reload(report.out)
    assert report.voxel == pytest.approx(2.4 / 256)
    # The level is a tenth of the true surface's density, so the mesh lies this far outside it.
    offset = FALLOFF * np.log(100 / report.level)
    assert offset < report.voxel / 2
    assert chamfer(found, solids, offset) < report.voxel / 2
    points, normals = found.triangles_center[::20], found.face_normals[::20] * report.voxel
    rise = distance_to(solids, points + normals) - distance_to(solids, points - normals)
    assert (rise > 0).mean() > 0.99


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".GLB"])
def test_each_format_reloads_with_normals_and_colours(ball, tmp_path, suffix):
    report = mesh(ball, tmp_path / f"ball{suffix}", resolution=48)
    found = reload(report.out)
    assert (len(found.vertices), len(found.faces)) == (report.vertices, report.faces)
    assert found.is_watertight
    assert found.euler_number == 2
    assert found.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.03)
    assert ((found.vertex_normals * (found.vertices - CENTRE)).sum(1) > 0.9 * RADIUS).all()
    if suffix == ".GLB":  # whose colours are linear
        colours = found.visual.vertex_attributes["color"] ** (1 / 2.2)
    else:
        colours = found.visual.vertex_colors[:, :3] / 255
    np.testing.assert_allclose(colours, colour_at(found.vertices), atol=0.04)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_a_point_cloud_has_no_faces(ball, tmp_path, suffix):
    report = mesh(ball, tmp_path / f"ball{suffix}", resolution=24, points=True)
    cloud = reload(report.out)
    assert isinstance(cloud, trimesh.PointCloud)
    assert (report.faces, report.vertices) == (0, len(cloud.vertices))
    np.testing.assert_allclose(np.linalg.norm(cloud.vertices - CENTRE, axis=1), RADIUS, atol=0.05)


@pytest.mark.parametrize(
    ("suffix", "axis", "up"),
    [(".glb", 1, (0, 0, 1)), (".obj", 1, (0, -1, 0)), (".ply", 2, (0.6, 0, -0.8))],
)
def test_upright_turns_up_to_the_formats_axis(ball, tmp_path, monkeypatch, suffix, axis, up):
    monkeypatch.setattr(ball, "scene_info", dataclasses.replace(ball.scene_info, up=up))
    plain = reload(mesh(ball, tmp_path / f"plain{suffix}", resolution=16).out)
    turned = reload(mesh(ball, tmp_path / f"turned{suffix}", resolution=16, upright=True).out)
    assert turned.vertices[:, axis] == pytest.approx(plain.vertices @ up, abs=1e-5)
    assert turned.vertex_normals[:, axis] == pytest.approx(plain.vertex_normals @ up, abs=1e-4)
    assert turned.volume == pytest.approx(plain.volume, rel=1e-4)


def test_a_glb_states_its_lengths_and_bounds_and_is_unlit(ball, tmp_path):
    content = mesh(ball, tmp_path / "ball.glb", resolution=48).out.read_bytes()
    total, text_length = struct.unpack_from("<II", content, 8)
    document = json.loads(content[20 : 20 + text_length])
    assert (total, text_length % 4) == (len(content), 0)
    assert document["buffers"][0]["byteLength"] == total - text_length - 28
    assert document["accessors"][0]["max"] == pytest.approx(CENTRE + RADIUS, abs=0.02)
    material = document["materials"][document["meshes"][0]["primitives"][0]["material"]]
    assert list(material["extensions"]) == document["extensionsUsed"] == ["KHR_materials_unlit"]
    assert material["pbrMetallicRoughness"]["metallicFactor"] == 0


def test_a_real_capture_is_fused_from_depth(tmp_path):
    report = mesh(
        AnalyticModel([BALL], views=32, unbounded=True), tmp_path / "b.ply", resolution=80
    )
    found = reload(report.out)
    assert (report.method, report.level) == ("fusion", None)
    assert chamfer(found, [BALL]) < report.voxel / 2
    assert ((found.face_normals * (found.triangles_center - CENTRE)).sum(1) > 0).mean() > 0.99
    assert found.area == pytest.approx(4 * np.pi * RADIUS**2, rel=0.1)


def test_the_level_is_measured_or_given(ball, tmp_path):
    assert mesh(ball, tmp_path / "a.ply", resolution=16).level == pytest.approx(10, rel=0.01)
    given_level = mesh(ball, tmp_path / "b.ply", resolution=96, level=100 * np.exp(-12))
    radii = np.linalg.norm(reload(given_level.out).vertices - CENTRE, axis=1)
    assert radii.mean() == pytest.approx(RADIUS + 12 * FALLOFF, abs=0.005)


def test_floaters_are_dropped_unless_wanted(tmp_path):
    model = AnalyticModel([BALL, SPECK], size=64)
    assert reload(mesh(model, tmp_path / "a.ply", resolution=64).out).body_count == 1
    assert reload(mesh(model, tmp_path / "b.ply", resolution=64, min_piece=0).out).body_count == 2


@pytest.mark.parametrize("method", ["density", "fusion"])
def test_a_box_crops(ball, tmp_path, method):
    box = (-1, -1, CENTRE[2], 1, 1, 1)
    found = reload(mesh(ball, tmp_path / "half.ply", resolution=48, box=box, method=method).out)
    np.testing.assert_allclose(found.bounds[:, 2], CENTRE[2] + np.array([0, RADIUS]), atol=0.045)
    assert found.vertices[:, 2].min() >= CENTRE[2]
    assert found.is_watertight == (method == "density")


@pytest.mark.parametrize("method", ["density", "fusion"])
def test_an_empty_result_is_explained(ball, tmp_path, method):
    out, options = tmp_path / "none.ply", {"resolution": 16, "method": method}
    with pytest.raises(RaykilnError, match="train for longer"):
        mesh(AnalyticModel([], views=3, size=16), out, **options)
    with pytest.raises(RaykilnError, match=r"no surface in --box.*-1\.2 -1\.2 -1\.2 1\.2"):
        mesh(ball, out, box=(5, 5, 5, 6, 6, 6), **options)
    assert not out.exists()


def test_a_level_that_nothing_reaches_is_explained(ball, tmp_path):
    with pytest.raises(RaykilnError, match=r"--level 1e\+09.*about 100"):
        mesh(ball, tmp_path / "none.ply", resolution=16, level=1e9)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.fbx", {}, r"\.ply, \.obj, \.glb or \.stl"),
        ("a.stl", {"texture": 256}, "holds no --texture"),
        ("a.stl", {"points": True}, "only faces"),
        ("a.ply", {"points": True, "faces": 500}, "--points"),
        ("a.ply", {"faces": 500.5}, "--faces must be a whole number"),
        ("a.glb", {"texture": 10**5}, "--texture"),
        ("a.glb", {"texture": 256, "faces": 10**6}, "at most 500000"),
        ("a.ply", {"size": 0}, "--size"),
        ("a.ply", {"subject": True, "box": (0, 0, 0, 1, 1, 1)}, "either"),
        ("a.ply", {"resolution": 10**6}, "--resolution"),
        ("a.ply", {"box": (0, 0, 0, 1, 1, -1)}, "--box"),
        ("a.ply", {"box": (0, 0, 0, 1, 1, float("nan"))}, "--box"),
        ("a.ply", {"box": (0, 0, 0, 1, 1, 1e-4)}, "two voxels"),
        ("a.ply", {"level": 5, "method": "fusion"}, "--level"),
    ],
)
def test_mistakes_are_named(ball, tmp_path, name, options, message):
    with pytest.raises(RaykilnError, match=message):
        mesh(ball, tmp_path / name, **options)


def test_an_octree_is_fused_and_has_no_level(tmp_path):
    write_octree(tmp_path / "tree.npz", ball_tree())
    assert reload(mesh(tmp_path / "tree.npz", tmp_path / "a.ply", resolution=24).out).area > 0
    with pytest.raises(RaykilnError, match="run of a radiance field"):
        mesh(tmp_path / "tree.npz", tmp_path / "a.ply", level=5)


def test_a_splat_file_with_no_cameras_is_meshed_all_round(tmp_path):
    """The paper's PLY, with small, opaque splats on a ball."""
    means = CENTRE + RADIUS * sphere_directions(6000).numpy()
    alike = np.tile([5, -4.2, -4.2, -4.2, 1, 0, 0, 0], (len(means), 1))
    rows = np.hstack([means, (colour_at(means) - 0.5) / 0.28209479, alike]).astype("<f4")
    names = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n"
    header += "".join(f"property float {name}\n" for name in names.split()) + "end_header\n"
    (tmp_path / "ball.ply").write_bytes(header.encode() + rows.tobytes())
    report = mesh(
        tmp_path / "ball.ply", tmp_path / "mesh.ply", resolution=48, box=(-1, -1, -1, 1, 1, 1)
    )
    found = reload(report.out)
    assert found.is_watertight
    assert np.linalg.norm(found.vertices - CENTRE, axis=1) == pytest.approx(
        RADIUS, abs=report.voxel
    )
    colours = found.visual.vertex_colors[:, :3] / 255
    np.testing.assert_allclose(colours, colour_at(found.vertices), atol=0.04)


def test_a_generous_box_invents_nothing(tiny_run, tmp_path):
    found = reload(mesh(tiny_run, tmp_path / "a.ply", resolution=64, box=(-3, -3, -3, 3, 3, 3)).out)
    assert distance_to(orrery(), found.vertices).max() < 3 * 6 / 64


def test_fusion_takes_no_colour_from_where_no_camera_looked(tmp_path):
    """This field is white to any ray that starts near the surface, and at any single point."""

    class WhiteFromNearby(AnalyticModel):
        def trace_chunk(self, rays, spans):
            traced = super().trace_chunk(rays, spans)
            nearby = rays.origins.norm(dim=1, keepdim=True) < 1.2
            return traced._replace(colour=traced.colour.masked_fill(nearby, 1))

    model = WhiteFromNearby([BALL], size=64, unbounded=True)
    found = reload(mesh(model, tmp_path / "a.ply", resolution=32).out)
    colours = found.visual.vertex_colors[:, :3] / 255
    assert np.abs(colours - colour_at(found.vertices)).max() < 0.15


def test_the_command_meshes_a_trained_run_in_world_coordinates(tiny_run, tmp_path, capsys):
    out = tmp_path / "run.ply"
    assert main(["mesh", str(tiny_run), "--out", str(out), "--resolution", "64", "--json"]) == 0
    report, found = json.loads(capsys.readouterr().out), reload(out)
    assert (report["vertices"], report["faces"]) == (len(found.vertices), len(found.faces))
    assert chamfer(found, orrery()) < report["voxel"]
    assert found.volume > 0
