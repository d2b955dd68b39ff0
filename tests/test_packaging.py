"""The wheel has every file of the package, and asks for every library that those import."""

import subprocess
import sys
import zipfile
from email import message_from_bytes
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from clsweep.orchestrator.plugins import fingerprints
from tests.helpers import ROOT

COMES_WITH = {"llvmlite": "numba", "pydantic_core": "pydantic", "triton": "torch"}
"""Libraries whose version another one pins."""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Its contents, by file name."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def imported_packages(name, source):
    _, modules = fingerprints._parse(source, tuple(name.split("/")[:-1]))
    return {module.partition(".")[0] for module in modules}


def test_the_wheel_has_every_file(wheel):
    files = {
        file.relative_to(ROOT / "src").as_posix()
        for file in (ROOT / "src/clsweep").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {name for name in wheel if name.startswith("clsweep/")} == files


def test_the_wheel_requires_all_that_it_imports(wheel):
    (metadata,) = (wheel[name] for name in wheel if name.endswith(".dist-info/METADATA"))
    requirements = map(Requirement, message_from_bytes(metadata).get_all("Requires-Dist"))
    required = {canonicalize_name(one.name) for one in requirements if not one.marker}
    imported = {
        COMES_WITH.get(package, package)
        for name in wheel
        if name.endswith(".py")
        for package in imported_packages(name, wheel[name])
    }
    libraries = imported - sys.stdlib_module_names - {"clsweep"}
    providers = packages_distributions()
    assert "torch" in libraries
    assert not [
        library
        for library in libraries
        if required.isdisjoint(map(canonicalize_name, providers.get(library, ())))
    ]
