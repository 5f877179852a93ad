"""The .npy and .npz files of the commands."""

import io
import random
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from nodegen.commands import arrays
from nodegen.commands.arrays import read_arrays, write_arrays
from nodegen.diagnostics import CommandError

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def claiming(shape):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue() + bytes(8)


def write_both(content, compression=zipfile.ZIP_DEFLATED):
    Path("x.npy").write_bytes(content)
    with zipfile.ZipFile("all.npz", "w", compression) as archive:
        archive.writestr("x.npy", content)
    return "x.npy", "all.npz"


@pytest.mark.parametrize(
    "content",
    [npy(X), npy(X.astype(">f4")), npy(np.asfortranarray(X)), npy(X, (2, 0)), npy(X, (3, 0))],
    ids=["plain", "big-endian", "by columns", "version 2", "version 3"],
)
def test_each_layout_gives_the_same_array(content):
    for file in write_both(content):
        np.testing.assert_array_equal(read_arrays([file])["x"], X, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (claiming((10**12, 2)), "takes 8,000,000,000,000 bytes, found 8"),
        (npy(X)[:-1], r"cut short: float32\[2, 3\] takes 24 bytes, found 23"),
        (npy(X)[:20], "damaged or cut short"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(20_000), "damaged or cut short"),
        (npy(X.astype(object)), "expected an array of numbers, found the type object"),
        (npy(X.astype(ml_dtypes.bfloat16)), "convert bfloat16 and narrow floats to float32"),
        (b"1,2,3\n", r"not .* \.npy"),
        (b"", r"not .* \.npy"),
    ],
    ids=["huge", "cut", "cut header", "huge header", "objects", "bfloat16", "text", "empty"],
)
def test_a_bad_array_is_named(content, message):
    write_both(content)
    with pytest.raises(CommandError, match=f"^x.npy: error: .*{message}"):
        read_arrays(["x.npy"])
    with pytest.raises(CommandError, match=f"^all.npz: error: array 'x': .*{message}"):
        read_arrays(["all.npz"])


def test_only_a_compressed_file_has_a_limit(monkeypatch):
    monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", 5000)
    np.savez("plain.npz", a=np.zeros(500), b=np.zeros(500))
    np.savez_compressed("packed.npz", a=np.zeros(500), b=np.zeros(500))
    assert list(read_arrays(["plain.npz"])) == ["a", "b"]
    with pytest.raises(CommandError, match="it unpacks to 8,256 bytes, which is past the limit"):
        read_arrays(["packed.npz"])


def test_a_compression_that_numpy_does_not_write():
    write_both(npy(X), zipfile.ZIP_BZIP2)
    with pytest.raises(CommandError, match="it is not compressed as"):
        read_arrays(["all.npz"])


def test_a_damaged_archive_never_gives_other_numbers():
    np.savez_compressed("all.npz", x=X)
    whole, chance, refused = Path("all.npz").read_bytes(), random.Random(0), 0
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= chance.randrange(1, 256)
        Path("all.npz").write_bytes(damaged)
        try:
            assert all(np.array_equal(each, X) for each in read_arrays(["all.npz"]).values())
        except CommandError:
            refused += 1
    assert refused > len(whole) // 2


@pytest.mark.parametrize("name", ["a\0b", "\ud800", "n" * 70_000], ids=["null", "half", "long"])
def test_a_name_that_an_archive_cannot_hold(name):
    with pytest.raises(CommandError, match="cannot hold the name"):
        write_arrays(Path("out.npz"), {name: X})
    assert not list(Path().iterdir())
