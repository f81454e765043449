import subprocess
import tomllib
import zipfile

import gather_wheels
import install_offline
import pytest
from gather_wheels import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

DECLARED = {
    canonicalize_name(each.name): each.specifier
    for each in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
}


def test_the_oldest_releases_that_are_tested_are_the_declared_ones():
    tested = {
        name: Version(line.split("==")[1])
        for name, line in gather_wheels.pins("requirements-oldest.txt").items()
    }
    assert tested == {
        name: Version(bound.version)
        for name in ("dvc", "snakemake", "torch", "torchvision")
        for bound in DECLARED[name]
        if bound.operator == ">="
    }


def test_all_that_is_installed_offline_is_gathered_but_torch():
    needed = gather_wheels.requirements(Version("2.11.0+cu130"), [])
    assert {*DECLARED, *install_offline.TOOLS} - set(needed) == {"torch"}
    assert needed["torchvision"] == "torchvision==0.26.0"


def test_packages_are_left_out_however_they_are_spelt_and_a_typo_is_refused():
    torch = Version("2.11")
    whole, fewer = (gather_wheels.requirements(torch, names) for names in ([], ["PyYAML", "nvidia_ml_py"]))
    assert set(whole) - set(fewer) == {"pyyaml", "nvidia-ml-py"}
    with pytest.raises(ValueError, match="names nunpy"):
        gather_wheels.requirements(torch, ["nunpy"])


@pytest.mark.slow
def test_an_environment_is_made_of_wheels_and_borrowed_packages(tmp_path):
    wheels, folder = tmp_path / "wheels", tmp_path / "an env"
    wheels.mkdir()
    with pytest.raises(SystemExit, match="make gpu-wheels"):
        install_offline.install(wheels, folder, ["carried", "pytest"])
    with zipfile.ZipFile(wheels / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "")
        wheel.writestr("carried-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1\n")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-1.dist-info/RECORD", "")
    install_offline.install(wheels, folder, ["carried", "pytest"])
    subprocess.run([folder / "bin/python", "-I", "-c", "import carried, pytest"], check=True)
    assert subprocess.check_output([folder / "bin/samestep", "--version"]).startswith(b"samestep ")


def test_a_folder_that_is_no_virtualenv_is_not_emptied(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(SystemExit, match="is no virtualenv"):
        install_offline.install(tmp_path / "wheels", tmp_path, [])
    assert (tmp_path / "notes").read_text() == "mine"
