"""Public data sets, which live beside the checkout and never in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / "shared" / "data"


def get_shared_file(name):
    path = ROOT / name
    if not path.exists() and os.environ.get("CI") != "true":
        pytest.skip(f"../shared/data/{name} is not beside this checkout")
    return path
