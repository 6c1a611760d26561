"""Leaves TVM out of the dependencies where tilelang is installed.

tilelang has a TVM of its own, which pip cannot see. Installing another would replace the tvm-ffi that tilelang needs.
"""

import importlib.metadata
import sysconfig
import tomllib
from pathlib import Path

from setuptools import setup

groups = tomllib.loads(Path("pyproject.toml").read_text())["dependency-groups"]
# pip hides the environment's packages from a build, but runs it with the environment's interpreter.
has_tilelang = any(importlib.metadata.distributions(name="tilelang", path=[sysconfig.get_path("platlib")]))
setup(install_requires=[*groups["runtime"], *([] if has_tilelang else groups["tvm"])])
