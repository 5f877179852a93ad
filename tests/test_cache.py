"""The generator's cache is the user's alone, and has a limit."""

import os

import pytest

from nodegen import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    umask = os.umask(0o002)
    yield tmp_path / "nodegen/generate"
    os.umask(umask)


def test_it_is_private_and_one_that_others_can_write_is_not_used(folder):
    assert cache.cache_folder() == folder and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o755)
    assert cache.cache_folder() == folder and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o775)
    assert cache.cache_folder() is None


def test_the_oldest_results_go_when_it_is_past_its_limit(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    computed = []

    def compute(texts):
        computed.extend(texts)
        return dict.fromkeys(texts, "x" * 40_000)

    for name in "abcca":
        cache.remembered(tmp_path / name, [], [name], compute)
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert computed == ["a", "b", "c", "a"] and len(os.listdir(folder)) == 2
