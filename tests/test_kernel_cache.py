"""Numba's cache must not outlive a change to any source that a kernel inlines."""

import shutil
from pathlib import Path

import pytest

from stream_pca.decoding.vectorized import tokenizer
from stream_pca.jit import compiler
from stream_pca.model.kernels import row_loop
from tests.project import ROOT

DEPENDENCIES = {
    row_loop: ["model/kernels/*[a-z].py", "model/constants.py", "jit/compiler.py"],
    tokenizer: ["decoding/vectorized/tokenizer.py", "jit/byte_vectors.py", "jit/compiler.py"],
}


def test_cache_file_name_contains_the_source_digest():
    digest = compiler.compute_source_digest(Path(row_loop.__file__))
    assert list(Path(row_loop.process_rows.stats.cache_path).glob(f"*{digest}*.nbi"))


@pytest.mark.parametrize("module", DEPENDENCIES, ids=lambda module: module.__name__)
def test_editing_any_inlined_source_changes_the_digest(module, tmp_path, monkeypatch):
    package = shutil.copytree(
        ROOT / "stream_pca", tmp_path / "stream_pca", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(compiler, "_SOURCE_ROOT", tmp_path)
    entry_source = tmp_path / Path(module.__file__).relative_to(ROOT)
    compute_digest = compiler.compute_source_digest.__wrapped__
    digests = [compute_digest(entry_source)]
    for pattern in DEPENDENCIES[module]:
        for source in package.glob(pattern):
            source.write_bytes(source.read_bytes() + b"\n")
            digests.append(compute_digest(entry_source))
    assert len(set(digests)) == len(digests) > len(DEPENDENCIES[module])


def test_row_loop_digest_covers_only_kernel_sources():
    sources = compiler.find_imported_sources(Path(row_loop.__file__))
    other_sources = {source.name for source in sources if source.parent.name != "kernels"}
    assert other_sources == {"compiler.py", "constants.py"}
