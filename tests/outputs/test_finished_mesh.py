import dataclasses

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from raykiln.api.mesh import finished_mesh, mesh
from raykiln.api.mesh_box import without_ground
from raykiln.demo_scene.shapes import Sphere
from raykiln.demo_scene.tracer import Solid
from raykiln.geometry.upright_box import UprightBox
from raykiln.outputs.mesh.extract import extract_surface
from raykiln.outputs.mesh.manifold import make_manifold
from raykiln.outputs.mesh.photo_colours import _fill_unseen, _gains
from raykiln.settings.compute import ComputeSettings
from raykiln.settings.mesh import MeshSettings
from raykiln.splats.gaussians import Splats, SplatScene
from raykiln.splats.renderer import SplatRenderer
from tests.outputs.analytic import AnalyticModel, colour_at

CENTRE = np.array([0.2, -0.1, -0.15])
RADIUS = 0.6
BALL = Solid(Sphere(CENTRE, RADIUS), None)


@pytest.fixture(scope="module")
def ball():
    return AnalyticModel([BALL], size=64)


def with_scene(model, monkeypatch, **changes):
    monkeypatch.setattr(model, "scene_info", dataclasses.replace(model.scene_info, **changes))
    return model


def assert_closed_manifold(found):
    """Each edge has one face on each side, and the faces at each vertex make one fan."""
    assert found.is_watertight
    assert found.is_winding_consistent
    for vertex, faces in enumerate(found.vertex_faces):
        corners = found.faces[faces[faces >= 0]]
        following = {
            face[(k + 1) % 3]: face[(k + 2) % 3]
            for face in corners
            for k in range(3)
            if face[k] == vertex
        }
        at = next(iter(following))
        for _ in corners:
            at = following.pop(at)


def texture_at_faces(found):
    """sRGB from 0 to 1 at the middle of each face, as trimesh reads the file."""
    places = found.visual.uv[found.faces].mean(1)
    return found.visual.material.to_color(places)[:, :3] / 255


@given(st.integers(0, 999))
def test_a_closed_mesh_is_mended_however_it_is_pinched(seed):
    random = np.random.default_rng(seed)
    vertices, faces, _, _ = marching_cubes(
        np.pad(random.normal(size=(4, 4, 4)), 1, constant_values=-9), 0
    )
    merged = np.arange(len(vertices))
    merged[random.integers(len(vertices), size=8)] = random.integers(len(vertices), size=8)
    ends = faces[random.integers(len(faces), size=20)]
    merged[ends[:, 0]] = ends[:, 1]
    vertices, faces = make_manifold(vertices, merged[faces])
    assert len(faces) > 50
    assert_closed_manifold(trimesh.Trimesh(vertices, faces, process=False))


def test_a_sound_mesh_is_not_changed_by_mending():
    ball = trimesh.creation.icosphere(1)
    vertices, faces = make_manifold(np.array(ball.vertices), np.array(ball.faces))
    assert np.array_equal(vertices[faces], ball.triangles)


def test_faces_simplifies_and_keeps_the_shape(ball, tmp_path):
    report = mesh(ball, tmp_path / "ball.ply", resolution=48, faces=400)
    found = trimesh.load(report.out, process=False)
    assert 350 < len(found.faces) == report.faces <= 400
    assert_closed_manifold(found)
    assert found.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.05)


@pytest.mark.parametrize("name", ["ball.glb", "a ball #1 é.obj"])
def test_a_texture_puts_each_colour_in_its_place(ball, tmp_path, name):
    report = mesh(ball, tmp_path / name, resolution=48, faces=2500, texture=256)
    found = trimesh.load(report.out, process=False, force="mesh")
    errors = np.abs(texture_at_faces(found) - colour_at(found.triangles_center)).max(1)
    assert len(found.faces) == report.faces
    assert np.quantile(errors[found.face_normals[:, 2] > -0.3], 0.99) < 0.02
    assert errors.max() < 0.2  # the underside is in no picture


def test_a_texture_ignores_what_hides_the_surface_and_evens_out_exposure(tmp_path, monkeypatch):
    """The photos are 20% too bright and too dark by turns, and a small ball hides the large one."""
    blocker = Solid(Sphere((0.2, -0.1, 0.8), 0.25), None)
    model = AnalyticModel([BALL, blocker], views=24, size=96)
    numbers = {tuple(camera.position): n for n, camera in enumerate(model.scene_info.cameras)}
    render = model.render

    def badly_exposed(camera):
        picture = render(camera)
        gain = np.float32(1.2 ** (-1) ** numbers[tuple(camera.position)])
        return dataclasses.replace(picture, colour=gain * picture.colour)

    monkeypatch.setattr(model, "render", badly_exposed)
    out = mesh(model, tmp_path / "a.glb", resolution=48, faces=2000, texture=256).out
    found = trimesh.load(out, process=False, force="mesh")
    ratios = texture_at_faces(found) / colour_at(found.triangles_center)
    errors = np.abs(np.log(ratios[found.face_normals[:, 2] > 0]))
    assert errors.mean() < np.log(1.2) / 10
    assert errors.max() < np.log(1.2) / 2


def test_a_texture_is_painted_from_the_photos_and_not_the_model(tiny_run, tmp_path, monkeypatch):
    def all_green(frame):
        return np.full((frame.camera.height, frame.camera.width, 4), (0, 200, 0, 255), np.uint8)

    monkeypatch.setattr("raykiln.outputs.mesh.photos.read_frame", all_green)
    mesh(tiny_run, tmp_path / "run.obj", resolution=32, faces=500, texture=64)
    texture = np.array(Image.open(tmp_path / "run_texture.jpg"), int)
    assert texture.shape == (64, 64, 3)
    assert np.abs(texture - (0, 200, 0)).max() <= 2


@pytest.mark.parametrize("method", ["density", "fusion"])
@pytest.mark.parametrize("box", [None, (-1, -1, -0.4, 1, 1, 1)])
def test_watertight_stands_on_a_flat_base_in_a_tilted_world(
    ball, tmp_path, monkeypatch, method, box
):
    model = with_scene(ball, monkeypatch, up=(0, 0.28, 0.96))
    options = {"resolution": 32, "faces": 600, "method": method, "box": box}
    found = trimesh.load(
        mesh(model, tmp_path / "ball.stl", watertight=True, size=80, **options).out
    )
    assert_closed_manifold(found)
    assert found.body_count == 1
    assert found.volume > 0.6 * np.pi / 6 * 80**3
    assert found.extents.max() == pytest.approx(80)
    assert found.bounds.mean(0)[:2] == pytest.approx(0, abs=1e-4)
    on_plate = (np.abs(found.triangles[..., 2]) < 1e-4).all(1)
    assert found.bounds[0, 2] == pytest.approx(0, abs=1e-4)
    assert found.area_faces[on_plate].sum() > (0.7 if box else 0.08) * np.pi * 40**2


def test_the_subject_comes_without_its_ground_or_its_neighbour(tmp_path, monkeypatch):
    ground = Solid(Sphere((0, 0, -100.6), 100), None)
    neighbour = Solid(Sphere((-0.6, 0.6, -0.4), 0.15), None)
    model = AnalyticModel([BALL, ground, neighbour], views=24, size=64, unbounded=True)
    above = tuple(camera for camera in model.scene_info.cameras if camera.position[2] > 0)
    # As a found box may, this one starts a little under the ground.
    subject = UprightBox.between(
        np.array([-0.9, -0.9, -0.68]), np.array([0.9, 0.9, 0.6]), np.eye(3), True
    )
    with_scene(model, monkeypatch, cameras=above, subject=subject)
    found = trimesh.load(
        mesh(model, tmp_path / "a.glb", resolution=48, subject=True).out, force="mesh"
    )
    assert found.body_count == 1
    assert found.is_watertight
    assert found.extents == pytest.approx([1.2, 1.0, 1.2], abs=0.08)
    assert found.bounds[0, 1] == pytest.approx(0, abs=1e-6)


def test_build_gets_a_textured_mesh_on_the_origin(ball, tmp_path, monkeypatch):
    small = {"resolution": 24, "faces": 300, "texture": 64}
    monkeypatch.setattr("raykiln.api.mesh._QUALITIES", {"draft": small})
    report = finished_mesh(ball, tmp_path / "ball.glb", "draft", ComputeSettings())
    found = trimesh.load(report.out, force="mesh")
    assert found.visual.kind == "texture"
    assert found.bounds == pytest.approx(np.array([[-0.6, 0, -0.6], [0.6, 1.2, 0.6]]), abs=0.1)


def test_noisy_depth_is_fused_more_widely_and_smoothed(ball, tmp_path):
    class Noisy:
        """Only a Renderer, whose depths are off by about a voxel."""

        scene_info = ball.scene_info
        random = np.random.default_rng(0)

        def render(self, camera):
            picture = ball.render(camera)
            noise = self.random.normal(0, 0.04, picture.depth.shape).astype(np.float32)
            return dataclasses.replace(picture, depth=picture.depth + noise)

    box = (*(CENTRE - 0.8), *(CENTRE + 0.8))
    found = trimesh.load(
        mesh(Noisy(), tmp_path / "a.stl", resolution=40, watertight=True, box=box).out
    )
    upper = found.triangles_center[:, 2] > RADIUS
    outward = found.triangles_center - (0, 0, found.bounds[1, 2] - RADIUS)
    cosines = (found.face_normals * outward).sum(1) / np.linalg.norm(outward, axis=1)
    assert found.euler_number == 2
    assert found.extents[:2] == pytest.approx(2 * RADIUS, abs=0.08)
    assert cosines[upper].min() > np.cos(np.radians(20))


def test_a_gain_burns_nothing_to_white(ball, tmp_path, monkeypatch):
    gains = np.full((99, 3), 3, np.float32)
    monkeypatch.setattr("raykiln.outputs.mesh.photo_colours._gains", lambda *_: gains)
    found = trimesh.load(mesh(ball, tmp_path / "a.ply", resolution=24, method="fusion").out)
    errors = found.visual.vertex_colors[:, :3] / 255 - colour_at(found.vertices)
    assert found.visual.vertex_colors[:, :3].max() <= 220
    assert np.abs(errors[found.vertex_normals[:, 2] > 0]).max() < 0.04


def test_a_channel_that_the_subject_lacks_follows_the_others_gain():
    """Two photos of a yellow thing. One is a fifth brighter, and has a blue sheen."""
    samples = np.tile(np.uint8([[150, 120, 2], [180, 144, 12], [0, 0, 0]]), (1000, 1, 1))
    views = np.tile(np.uint8([0, 1, 2]), (1000, 1))
    darker, brighter, _ = _gains(samples, views, (views < 2).astype(np.float32), 3)
    assert darker / brighter == pytest.approx(1.2, abs=0.02)


@settings(max_examples=3)
@given(st.integers(0, 999))
def test_what_is_unseen_blends_smoothly_from_what_is_seen(seed):
    """A ball whose top is red on one side and green on the other."""
    points = np.random.default_rng(seed).normal(size=(20_000, 3)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    x, _, z = points.T
    truth = np.where(x[:, None] > 0, np.uint8([200, 0, 50]), np.uint8([0, 200, 50]))
    colours = np.where(z[:, None] > 0, truth, np.uint8(255))
    _fill_unseen(colours, points, np.float32(z > 0))
    assert np.array_equal(colours[z > 0], truth[z > 0])
    assert np.abs(colours.sum(1, dtype=int) - 250).max() <= 1
    assert np.abs(colours.astype(int) - truth)[(z > -0.1) & (np.abs(x) > 0.8)].max() < 20
    _, nearest = KDTree(points).query(points[z < -0.5], [2])
    assert np.abs(colours[nearest[:, 0]].astype(int) - colours[z < -0.5]).max() < 20


@pytest.mark.parametrize(("contrast", "radius"), [(0.15, RADIUS), (0, RADIUS - 0.07)])
def test_a_sunken_surface_is_lifted_to_where_the_photos_agree(monkeypatch, contrast, radius):
    """Plain photos cannot say where that is, and leave it be."""
    true = AnalyticModel([BALL], views=24, size=128)
    waves = np.random.default_rng(0).normal(0, 22, (3, 8))

    class Sunken:
        scene_info = true.scene_info

        def render(self, camera):
            """Each ray goes on to a smaller ball, or as near to that as it comes."""
            picture = true.render(camera)
            directions = camera.rays().directions.numpy().reshape(*picture.depth.shape, 3)
            along = directions @ (CENTRE - camera.position)
            misses = np.sum((CENTRE - camera.position) ** 2) - along**2
            distances = along - np.sqrt(((RADIUS - 0.07) ** 2 - misses).clip(min=0))
            depth = distances * (directions @ camera.forward)
            return dataclasses.replace(picture, depth=depth.astype(np.float32))

    def photographed(_, camera):
        picture = true.render(camera)
        grey = 0.5 + contrast * np.sin(picture.colour / 0.4 @ waves).sum(2) / 2
        return torch.from_numpy(np.float32([grey * picture.opacity] * 3 + [picture.opacity]))

    photos = dict.fromkeys(true.scene_info.cameras)
    monkeypatch.setattr("raykiln.outputs.mesh.matching.read_photo", photographed)
    box = UprightBox.between(CENTRE - 0.7, CENTRE + 0.7, np.eye(3))
    options = MeshSettings(resolution=56, watertight=True)
    points = extract_surface(Sunken(), box, options, lambda: photos).vertices - CENTRE
    radii = np.linalg.norm(points[points[:, 2] > 0.1], axis=1)
    assert np.abs(radii - radius).mean() < 0.02


def test_splats_lose_their_ground_but_not_what_may_hide_the_subject(ball):
    kept = [(0, 0, 0.5), (0, 0, 0.08), (0, 0, 0.05), (1.5, 0, 0.5)]
    shadow_and_floor = [(0.4, 0, 0.05), (0.2, 0, 0), (1.5, 0, 0.02)]
    means = torch.tensor(kept + shadow_and_floor)
    ones = torch.ones(len(means), 4)
    splats = Splats(means, -5 * ones[:, :3], ones / 2, 5 * ones[:, 0], ones[:, None, :3])
    model = SplatRenderer(SplatScene(splats, ball.scene_info), ball.compute)
    box = UprightBox.between(np.array([-0.5, -0.5, 0]), np.array([0.5, 0.5, 1]), np.eye(3), True)
    assert torch.equal(without_ground(model, box).scene.splats.means, torch.tensor(kept))


def test_a_sheen_that_faces_each_camera_is_not_painted_in(ball, tmp_path, monkeypatch):
    """Each point's best views all show it a third too bright, as under a flash."""
    render = ball.render

    def flashlit(camera):
        picture = render(camera)
        normals = ((picture.colour - 0.5) / 0.4 - CENTRE) / RADIUS
        gains = np.where(normals @ -camera.forward > 0.85, np.float32(4 / 3), np.float32(1))
        return dataclasses.replace(picture, colour=gains[..., None] * picture.colour)

    monkeypatch.setattr(ball, "render", flashlit)
    found = trimesh.load(mesh(ball, tmp_path / "a.ply", resolution=24, method="fusion").out)
    ratios = found.visual.vertex_colors[:, :3] / 255 / colour_at(found.vertices)
    assert ratios[found.vertex_normals[:, 2] > 0].mean() < 1.15
