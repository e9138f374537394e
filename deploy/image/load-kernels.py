"""Compiles every Numba kernel, which fills the cache."""

from importlib import import_module
from pathlib import Path

import stream_pca

package_directory = Path(stream_pca.__file__).parent
# Kernels have explicit signatures, so importing their modules compiles them.
for path in sorted(package_directory.rglob("*.py")):
    if "entry_point(" in path.read_text(encoding="utf-8"):
        import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
