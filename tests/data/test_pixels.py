import dataclasses
import os
import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from raykiln.data import pixel_cache, pixels
from raykiln.data.pixels import PixelStore, is_ignored, read_frame
from raykiln.data.scene import Frame
from raykiln.data.tiles import IGNORED, TILE_SHAPE, TileLayout, cut
from raykiln.errors import RaykilnError
from raykiln.geometry.camera import Camera

PLENTY, TIGHT = 10**9, 60_000


def camera(width, height):
    return Camera.looking_at((0, -4, 0), (0, 0, 0), size=(width, height))


def save(path, image):
    Image.fromarray(image).save(path, compress_level=0)
    return Frame(path.name, camera(image.shape[1], image.shape[0]), path, "train")


def noise(seed, width=44, height=36):
    return np.random.default_rng(seed).integers(1, 256, (height, width, 4), np.uint8)


@pytest.fixture(autouse=True)
def caches(tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_cache, "cache_folder", lambda purpose: tmp_path / purpose)
    return tmp_path / "pixels"


@pytest.fixture
def frames(tmp_path):
    return [save(tmp_path / f"{n}.png", noise(n, 44 - 9 * (n % 3))) for n in range(31)]


def snapshot(frames, memory=TIGHT, turn=0):
    store = PixelStore(frames, memory)
    tiles = store.window(turn)
    store.close()
    return tiles


def assert_true_to(tiles, frames):
    images = [read_frame(frame) for frame in frames]
    expected = [images[frame][y : y + 8, x : x + 8] for frame, x, y in tiles.origins]
    np.testing.assert_array_equal(tiles.pixels, expected)


@given(st.integers(1, 40), st.integers(1, 40))
def test_tiles_cover_any_image_exactly(width, height):
    image, layout = noise(0, width, height), TileLayout([camera(width, height)])
    tiles = np.zeros((layout.count, *TILE_SHAPE), np.uint8)
    cut(image, tiles)
    rebuilt = np.zeros((max(height, 8), max(width, 8), 4), np.uint8)
    for tile, (_, x, y) in zip(tiles, layout.origins(np.arange(layout.count)), strict=True):
        rebuilt[y : y + 8, x : x + 8] = tile
    np.testing.assert_array_equal(rebuilt[:height, :width], image)
    assert (~is_ignored(rebuilt)).sum() == width * height


def test_what_fits_is_all_held_and_nothing_is_cached(frames, caches):
    store = PixelStore(frames, PLENTY)
    assert store.window(0) is store.window(1000)
    assert store.window(0).ids.tolist() == list(range(store.tile_count))
    assert_true_to(store.window(0), frames)
    assert not caches.exists()


@pytest.mark.parametrize("white", [1, 255])
def test_a_mask_marks_pixels_without_making_them_transparent(tmp_path, white):
    mask = np.full((72, 88), white, np.uint8)
    mask[:, :20] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    frame = save(tmp_path / "photo.png", noise(0)[..., :3])
    frame = dataclasses.replace(frame, mask=tmp_path / "mask.png")
    image = read_frame(frame)
    np.testing.assert_array_equal(is_ignored(image), mask[::2, ::2] == 0)
    np.testing.assert_array_equal(is_ignored(torch.from_numpy(image)), mask[::2, ::2] == 0)
    store = PixelStore([frame], PLENTY)
    assert not store.has_alpha
    assert store.alpha_mask(0).all()


@pytest.mark.parametrize("memory", [PLENTY, TIGHT])
def test_alpha_is_surveyed_even_where_clear_pixels_have_the_reserved_colour(frames, memory):
    image = np.full((36, 44, 4), IGNORED, np.uint8)
    image[9, 43] = (0, 0, 0, 1)
    frames[3] = save(frames[3].image, image)
    for _ in range(2):  # the second time, from the cache
        store = PixelStore(frames, memory)
        store.close()
        assert store.has_alpha
        assert np.argwhere(store.alpha_mask(3)).tolist() == [[1, 5]]


def test_the_window_mixes_images_and_visits_every_tile(frames):
    store, seen = PixelStore(frames, TIGHT), set()
    for turn in range(32):
        tiles = store.window(turn)
        assert sum(array.nbytes for array in vars(tiles).values()) < TIGHT
        assert len(set(tiles.origins[:, 0])) == len(frames)
        seen.update(tiles.ids.tolist())
        if turn % 8 == 0:
            assert_true_to(tiles, frames)
    store.close()
    assert seen == set(range(store.tile_count))


def test_the_window_depends_on_the_turn_alone(frames):
    store = PixelStore(frames, TIGHT)
    for turn in (0, 1, 2, 50, 51, 3):
        before = store.window(turn + 1)
        tiles, fresh = store.window(turn), snapshot(frames, turn=turn)
        assert tiles is not before
        assert tiles is store.window(turn)
        for name, array in vars(fresh).items():
            np.testing.assert_array_equal(getattr(tiles, name), array)
    store.close()


def test_memory_stays_within_the_budget_while_building(tmp_path):
    frames, budget = [save(tmp_path / "big.png", noise(0, 256, 256))] * 60, 3_000_000
    snapshot(frames[:1], PLENTY)  # imports are not pixels
    tracemalloc.start()
    try:
        snapshot(frames, budget)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 2 < peak < budget + 400_000


def test_an_unchanged_data_set_is_not_decoded_again(frames, monkeypatch):
    first = snapshot(frames)
    monkeypatch.setattr(pixels, "read_image", None)
    np.testing.assert_array_equal(snapshot(frames).pixels, first.pixels)


@pytest.mark.parametrize("change", ["image", "mask", "size", "truncated cache"])
def test_the_cache_is_rebuilt_after_a_change(frames, caches, tmp_path, change):
    snapshot(frames)
    if change == "image":
        before = frames[0].image.stat()
        save(frames[0].image, noise(99))
        os.utime(frames[0].image, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "mask":
        Image.new("L", (44, 36)).save(tmp_path / "mask.png")
        frames[0] = dataclasses.replace(frames[0], mask=tmp_path / "mask.png")
    elif change == "size":
        frames[0] = dataclasses.replace(frames[0], camera=camera(43, 35))
    else:
        os.truncate(next(caches.glob("*.tiles")), 1000)
    assert_true_to(snapshot(frames), frames)


def test_old_caches_and_leftovers_are_evicted(frames, caches):
    caches.mkdir()
    kept = [f"{'a' * 32}.tiles", f"{'b' * 32}.tiles"]
    evicted = [f"{'c' * 32}.tiles", f".{'d' * 32}.partial.tiles"]
    names = [*kept, *evicted, "someone else's.tiles"]
    for age, name in enumerate(names):
        (caches / name).write_bytes(b"old")
        os.utime(caches / name, (10**9 - age, 10**9 - age))
    snapshot(frames)
    assert [name for name in names if (caches / name).exists()] == [*kept, "someone else's.tiles"]


def test_a_broken_image_leaves_no_cache(frames, caches):
    os.truncate(frames[20].image, 200)
    with pytest.raises(RaykilnError, match=r"20\.png"):
        PixelStore(frames, TIGHT)
    assert not list(caches.glob("*.tiles"))


def test_a_full_disk_is_explained(frames, caches, monkeypatch):
    usage = shutil.disk_usage(caches.parent)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RaykilnError, match=r"pixels: No space left.*RAYKILN_CACHE"):
        PixelStore(frames, TIGHT)


def test_a_budget_below_one_image_is_refused(frames):
    with pytest.raises(RaykilnError, match="at least 1MB"):
        PixelStore(frames, 10_000)
