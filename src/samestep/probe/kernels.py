"""Has the compilers keep their kernels in samestep's cache, wherever the job tells them to.

A cache of the job's own choice would be thrown away with its other files, and built again at each start.
"""

from __future__ import annotations

import os
import re
import sys
import zlib
from typing import Any

from .patching import after_import, replaces


def keep(caches: dict[str, str]) -> None:
    """`caches` has the folder that the launcher chose for each compiler's variable."""
    set_variable = type(os.environ).__setitem__

    def ours(variable: str, chosen: str) -> str:
        if chosen.startswith(caches[variable]):
            return chosen
        # Under redirection, $TMPDIR has another name at each start.
        lasting = re.sub(r"/samestep-\w+/", "/", os.path.abspath(chosen))
        return f"{caches[variable]}-{zlib.crc32(os.fsencode(lasting)):08x}"

    for variable, folder in caches.items():
        os.environ[variable] = ours(variable, os.environ.get(variable, folder))

    @replaces(type(os.environ), "__setitem__")
    def __setitem__(self: Any, name: Any, value: Any) -> None:
        # A library that chooses a cache also looks into it.
        if (
            name in caches
            and isinstance(value, str)
            and "-packages" not in sys._getframe(1).f_code.co_filename
        ):
            value = ours(name, value)
        set_variable(self, name, value)

    def keep_headers(codecache: Any) -> None:
        """Inductor precompiles these in the temporary folder, whatever its cache is."""
        codecache._HEADER_DIR = os.path.join(caches["TORCHINDUCTOR_CACHE_DIR"], "precompiled_headers")
        codecache._HEADER_LOCK_DIR = os.path.join(codecache._HEADER_DIR, "locks")

    after_import("torch._inductor.codecache", keep_headers)
