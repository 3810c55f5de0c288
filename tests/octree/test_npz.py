import io
import pickle
import zipfile

import numpy as np
import pytest
import torch

from raykiln.errors import RaykilnError
from raykiln.octree import archive
from raykiln.octree.npz import read_octree, write_octree
from tests.trees import KINDS, make_tree


@pytest.fixture
def edited(tmp_path):
    """Writes a tree with some keys replaced, changed by a function, or removed by None."""

    def write(kind="SH9", **changes):
        path = tmp_path / "tree.npz"
        write_octree(path, make_tree(kind))
        arrays = dict(np.load(path))
        for key, change in changes.items():
            arrays[key] = change(arrays[key]) if callable(change) else change
        np.savez(path, **{key: value for key, value in arrays.items() if value is not None})
        return path

    return write


def with_value(place, value):
    def change(array):
        array.flat[place] = value
        return array

    return change


def leaves_by_cell(tree):
    leaves = ~tree.cells[tree.cells < 0]
    return tree.cells.clamp_min(-1), tree.density[leaves], tree.coefficients[leaves]


def assert_same(found, expected):
    assert all(map(torch.equal, leaves_by_cell(found), leaves_by_cell(expected)))
    assert torch.equal(found.cube_transform, expected.cube_transform)
    assert found.basis == expected.basis


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_read_back(kind, tmp_path):
    tree = make_tree(kind)
    write_octree(tmp_path / "tree.npz", tree)
    back = read_octree(tmp_path / "tree.npz")
    assert_same(back, tree)
    assert back.scene_info.to_json() == tree.scene_info.to_json()
    assert (back.codebook is None) == (tree.codebook is None)
    if tree.lobes is not None:
        assert torch.equal(back.lobes, tree.lobes)
    if tree.panorama:
        assert torch.equal(back.panorama.pixels, tree.panorama.pixels)


def test_a_file_of_svox_is_written_back_key_for_key(real_data, tmp_path):
    original = real_data("svox") / "svox_sh9.npz"
    write_octree(tmp_path / "tree.npz", read_octree(original))
    theirs, ours = dict(np.load(original)), np.load(tmp_path / "tree.npz")
    theirs["data"][theirs["child"] != 0] = 0
    for key, array in theirs.items():
        np.testing.assert_array_equal(ours[key], array, err_msg=key, strict=True)


def test_the_compressed_form_is_laid_out_as_volrend_reads_it(edited):
    plain = np.load(edited("SH9"))["data"].reshape(-1, 28)
    saved = dict(np.load(edited("retained")))
    assert (saved["quant_colors"].shape, saved["quant_map"].dtype) == ((8, 65536, 3), np.uint16)
    filled = saved["sigma"].ravel() > 0
    assert np.array_equal(saved["sigma"].ravel(), plain[:, 27])
    assert np.array_equal(saved["data_retained"].reshape(-1, 3), plain[:, 0:27:9])
    for term in range(8):
        decoded = saved["quant_colors"][term, saved["quant_map"][term].ravel()]
        assert np.array_equal(decoded[filled], plain[filled, 1 + term : 27 : 9])


@pytest.mark.parametrize(
    "changes",
    [
        {"invradius3": None, "invradius": np.float64(0.5)},
        {"data_format": None, "n_free": None, "format_version": None, "staging": None, "up": None},
        {"data_format": np.bytes_(b"SH9")},
        {"data": lambda data: np.asfortranarray(data.astype(">f8"))},
        {"child": lambda child: child.astype(np.int64)},
        {
            "child": lambda child: np.concatenate([child, np.full_like(child[:2], -1)]),
            "data": lambda data: np.concatenate([data, data[-2:]]),
        },
    ],
    ids=["legacy", "bare", "bytes", "doubles", "long", "freed"],
)
def test_other_ways_of_saving_give_the_same_tree(edited, changes):
    assert_same(read_octree(edited(**changes)), make_tree("SH9"))


def chain(length):
    child = np.zeros((length, 2, 2, 2), np.int32)
    child[:-1, 0, 0, 0] = 1
    return child


@pytest.mark.parametrize(
    ("kind", "key", "change", "cause"),
    [
        ("SH9", "child", None, "missing"),
        ("SH9", "child", with_value(9, -1), "backwards at node 1"),
        ("SH9", "child", with_value(0, 2**31 - 1), "out of range at node 0"),
        ("SH9", "child", with_value(1, 1), "two parents"),
        ("SH9", "child", chain(17), "deeper"),
        ("SH9", "child", chain(0), "no nodes"),
        ("SH9", "child", lambda child: child.astype(np.float32), "integers"),
        ("SH9", "data", lambda data: data[:-1], "shape"),
        ("SH9", "data", lambda data: data * np.float16("nan"), "NaN"),
        ("SH9", "data_dim", np.int64(13), "must be 28"),
        ("SH9", "data_format", "SH8", "SH8"),
        ("SH9", "data_format", "SG65", "limit"),
        ("SH9", "invradius3", with_value(1, 0), "must be from"),
        ("SH9", "offset", with_value(1, np.inf), "not finite"),
        ("SH9", "staging", lambda text: text[:-1], "scene"),
        ("SH9", "staging", np.frombuffer(b'{"cameras": 3}', np.uint8), "scene"),
        ("SG7", "extra_data", None, "missing"),
        ("compressed", "quant_map", lambda rows: rows[1:], "shape"),
        ("compressed", "quant_colors", lambda table: table[:0], "codebooks"),
        ("retained", "data_retained", None, "missing"),
        ("panorama", "panorama_sphere", with_value(3, 0), "radius"),
    ],
)
def test_a_fault_is_refused_by_its_key(edited, kind, key, change, cause):
    with pytest.raises(RaykilnError, match=f"tree.npz.*`{key}`.*{cause}"):
        read_octree(edited(kind, **{key: change}))


def test_an_index_past_a_short_codebook_is_refused(edited):
    with pytest.raises(RaykilnError, match="`quant_map` points past"):
        read_octree(edited("compressed", quant_colors=lambda table: table[:, :5]))


def test_nothing_is_unpickled(edited, monkeypatch):
    path = edited(data_format=np.array("SH9", object))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(RaykilnError, match="`data_format` must hold text"):
        read_octree(path)


def test_a_newer_version_is_refused(edited):
    with pytest.raises(RaykilnError, match="Upgrade"):
        read_octree(edited(format_version=np.int64(3)))


def test_an_archive_past_the_limit_is_refused(edited, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(RaykilnError, match="would unpack"):
        read_octree(edited())


def test_a_header_that_claims_more_than_is_there_allocates_nothing(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<i4", "fortran_order": False, "shape": (10**12, 2, 2, 2)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "tree.npz", "w") as file:
        file.writestr("child.npy", header.getvalue())
    with pytest.raises(RaykilnError, match="`child` is too short"):
        read_octree(tmp_path / "tree.npz")


def test_a_cut_or_flipped_file_is_refused(edited):
    path = edited()
    whole = path.read_bytes()
    for content, cause in (whole[:-99], "cut short"), (whole.replace(b"\0F", b"\0G"), "damaged"):
        path.write_bytes(content)
        with pytest.raises(RaykilnError, match=cause):
            read_octree(path)
    with pytest.raises(RaykilnError, match="Cannot read"):
        read_octree(path.with_name("absent.npz"))
