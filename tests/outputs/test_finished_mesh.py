import dataclasses

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import marching_cubes

from raykiln.api.mesh import finished_mesh, mesh
from raykiln.demo_scene.shapes import Sphere
from raykiln.demo_scene.tracer import Solid
from raykiln.geometry.upright_box import UprightBox
from raykiln.outputs.mesh.manifold import make_manifold
from raykiln.settings.compute import ComputeSettings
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

    monkeypatch.setattr("raykiln.outputs.mesh.photo_colours.read_frame", all_green)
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
    assert found.visual.vertex_colors[:, :3].max() == 220
