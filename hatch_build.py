"""Compile the C++ for the CPU while the package is built.

`ENSDIV_MACHINE=aarch64 pip wheel --no-deps .` makes a board's wheel on a workstation.
"""

import os
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = runpy.run_path(str(Path(self.root, "ensdiv/native/build.py")))
        if version == "editable":
            source["build_libraries"]()
            return
        machine = os.environ.get("ENSDIV_MACHINE", source["MACHINE"])
        self._scratch = TemporaryDirectory()
        for library in source["build_libraries"](machine, Path(self._scratch.name)):
            build_data["force_include"][str(library)] = f"ensdiv/native/{library.name}"
        # ctypes loads the libraries, so one wheel serves every version of Python.
        mac = f"macosx_11_0_{machine.replace('aarch64', 'arm64')}"
        platform = mac if sys.platform == "darwin" else f"manylinux_2_17_{machine}"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
