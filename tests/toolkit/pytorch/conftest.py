"""These tests need PyTorch, so `make test-models` runs them."""

import pytest


def pytest_ignore_collect(collection_path, config):
    return config.getoption("markexpr") != "models" or None


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.models)
