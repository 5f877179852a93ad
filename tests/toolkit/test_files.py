"""Reading files up to a limit, and replacing them."""

import os

import pytest

from full_disk import files_limited_to
from nodegen_toolkit.files import read_limited, replacing


def write(path, content):
    with replacing(path) as file:
        file.write(content)


def pipe_with(content):
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    return open(reader, "rb")


def test_a_file_or_a_pipe_may_reach_the_limit_but_not_pass_it(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"12345")
    for opened in (lambda: path.open("rb"), lambda: pipe_with(b"12345")):
        with opened() as file:
            assert read_limited(file, 5) == b"12345"
        with opened() as file, pytest.raises(OSError, match="past the limit"):
            read_limited(file, 4)


def test_a_link_and_the_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to("target")
    write(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(path, b"through")
        assert reader.read() == b"through" and path.is_fifo()


def test_the_longest_name(tmp_path):
    write(tmp_path / ("n" * 255), b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]


def test_a_full_disk_names_the_file_that_failed_and_replaces_none(tmp_path):
    outer, inner = tmp_path / "outer", tmp_path / "inner"
    outer.write_bytes(b"old")
    with files_limited_to(4), pytest.raises(OSError) as caught, replacing(outer) as file:
        file.write(b"new")
        write(inner, b"too long")
    assert caught.value.filename == str(inner)
    assert os.listdir(tmp_path) == ["outer"] and outer.read_bytes() == b"old"
