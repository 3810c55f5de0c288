import numpy as np
import pytest

from raykiln.errors import RaykilnError
from raykiln.images import read_image
from tests.datasets import (
    assert_same_rays,
    cameras_of,
    picture,
    read,
    ring,
    save,
    transforms_document,
    write_transforms,
)

CLOCKWISE_TURNS = {6: 1, 3: 2, 8: 3}


def pixels_and_rays(frame):
    """(H, W, 7): colour, whether the mask keeps it, and direction."""
    rgb = read_image(frame.image)[..., :3]
    directions = frame.camera.rays().directions.numpy().reshape(rgb.shape)
    return np.dstack([rgb, frame.kept_pixels(), directions])


@pytest.mark.parametrize(("orientation", "posed_as"), [(6, "auto"), (8, "auto"), (3, "stored")])
def test_every_stored_pixel_keeps_its_ray(tmp_path, orientation, posed_as):
    document = transforms_document(fl_y=44, cx=22, cy=17, k1=0.1, p1=0.02, p2=-0.03)
    document["frames"][0]["mask_path"] = "mask.png"
    save(write_transforms(tmp_path, document) / "mask.png", picture(1)[..., 0])
    clean = pixels_and_rays(read(tmp_path).frames[0])
    save(tmp_path / "images/p0.png", picture(0), orientation)
    tagged = pixels_and_rays(read(tmp_path, posed_as=posed_as).frames[0])
    np.testing.assert_allclose(tagged, np.rot90(clean, -CLOCKWISE_TURNS[orientation]), atol=1e-5)


def test_poses_of_upright_photos_and_one_that_follows_the_others(tmp_path):
    write_transforms(tmp_path)
    for number, (orientation, turns) in enumerate(CLOCKWISE_TURNS.items()):
        save(tmp_path / f"images/p{number}.png", np.rot90(picture(number), turns), orientation)
    scene = read(tmp_path)
    assert_same_rays(cameras_of(scene), ring())
    for number, frame in enumerate(scene.frames):
        np.testing.assert_array_equal(read_image(frame.image)[..., :3], picture(number))


def test_a_half_turn_alone_is_ambiguous(tmp_path):
    save(write_transforms(tmp_path) / "images/p4.png", picture(4), orientation=3)
    with pytest.raises(RaykilnError, match=r"p4.png has an EXIF rotation.*--posed-as"):
        read(tmp_path)
    assert_same_rays(cameras_of(read(tmp_path, posed_as="upright")), ring())


def test_a_mirrored_photo_posed_as_stored(tmp_path):
    save(write_transforms(tmp_path) / "images/p4.png", picture(4), orientation=5)
    with pytest.raises(RaykilnError, match=r"p4.png.*mirrors"):
        read(tmp_path)
