"""What pip is asked to install. The builds are real and isolated, and need no network."""

import importlib.metadata
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import ROOT

SETUP = runpy.run_path(str(ROOT / "setup.py"))
OPENMMLAB = {"mmengine", "mmcv-lite", "mmsegmentation", "mmpretrain"}


def names(requirements):
    return {Requirement(requirement).name for requirement in requirements}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the files that the build reads."""
    folder = tmp_path_factory.mktemp("clone")
    files = ["setup.py", "pyproject.toml", "README.md", "model-index.yml", "tools/train.py"]
    for name in [*files, "mmfewshot_ext/__init__.py", "configs/quickstart/csam_shapes.py"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    """Runs pip for another environment, with one cache, and this environment's build tools."""
    wheels = tmp_path_factory.mktemp("wheels")
    for name in ["setuptools"] if sys.platform == "linux" else ["setuptools", "psutil"]:
        package = importlib.metadata.distribution(name)
        with zipfile.ZipFile(wheels / f"{name}-{package.version}-py3-none-any.whl", "w") as wheel:
            for file in package.files:
                if file.suffix != ".pyc":
                    wheel.write(file.locate(), file)
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheels), PIP_COMPILE="0")
    variables.update(PIP_CACHE_DIR=str(tmp_path_factory.mktemp("pip_cache")))

    def run(environment, *arguments):
        line = [sys.executable, "-m", "pip", "--python", environment, *arguments, "--no-deps"]
        done = subprocess.run(line, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def make_environment(folder, with_compiled_mmcv):
    """Make a virtual environment, and return its site-packages folder."""
    venv.create(folder, symlinks=os.name != "nt")
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    if with_compiled_mmcv:
        (packages / "mmcv").mkdir()
        (packages / "mmcv/__init__.py").touch()
        (packages / "mmcv/_ext.so").touch()
        for name, version in dict(mmcv="2.1.0", torch="2.1.2+cu118", numpy="1.26.4").items():
            metadata = packages / f"{name}-{version}.dist-info/METADATA"
            metadata.parent.mkdir()
            metadata.write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return packages


def requirements_in(path):
    (package,) = importlib.metadata.distributions(name="mmfewshot_ext", path=[str(path)])
    return package.requires


def test_one_commit_gets_mmcv_lite_only_where_mmcv_is_missing(clone, pip, tmp_path):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True).strip()
    address = clone.as_uri().replace("file://", "git+file://localhost")
    pinned = f"mmfewshot_ext @ {address}@{commit}"  # pip caches the wheel of a commit
    empty = make_environment(tmp_path / "empty", with_compiled_mmcv=False)
    pip(tmp_path / "empty", "install", pinned)
    assert names(requirements_in(empty)) >= OPENMMLAB
    assert (empty / "mmfewshot_ext/.mim/configs/quickstart/csam_shapes.py").is_file()

    compiled = make_environment(tmp_path / "compiled", with_compiled_mmcv=True)
    pip(tmp_path / "compiled", "install", pinned)
    assert OPENMMLAB - names(requirements_in(compiled)) == {"mmcv-lite"}
    assert {"torch==2.1.2+cu118", "numpy<2"} <= set(requirements_in(compiled))


def test_a_wheel_for_others_declares_mmcv_lite_wherever_it_is_built(clone, pip, tmp_path):
    make_environment(tmp_path / "compiled", with_compiled_mmcv=True)
    pip(tmp_path / "compiled", "wheel", f"git+{clone.as_uri()}", "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    assert names(requirements_in(wheel)) >= OPENMMLAB
    assert "numpy<2" not in requirements_in(wheel)


FORKS = {"onedl-mmengine": "0.10.12", "onedl-mmcv": "2.3.6"}


@pytest.mark.parametrize(
    ("modules", "versions", "is_compiled", "expected"),
    [
        ("mmcv", {"mmcv-lite": "2.2.0"}, False, OPENMMLAB),  # too new, so pip must replace it
        ("mmcv", {"mmcv": "2.1.0", "mmcv-lite": "2.2.0"}, True, OPENMMLAB - {"mmcv-lite"}),
        ("mmcv", {}, False, OPENMMLAB - {"mmcv-lite"}),  # a clone on the path
        ("mmengine mmcv", FORKS, False, {"onedl-mmsegmentation", "onedl-mmpretrain"}),
        ("mmengine mmcv mmseg mmpretrain", FORKS, True, set()),
    ],
)
def test_only_missing_openmmlab_packages_are_required(modules, versions, is_compiled, expected):
    chosen = SETUP["choose_dependencies"](modules.split(), versions, is_compiled)
    assert {name for name in names(chosen) if name.startswith(("mm", "onedl"))} == expected


def test_the_recipe_for_a_prebuilt_wheel_names_every_other_dependency():
    page = (ROOT / "docs/install.md").read_text(encoding="utf-8")
    recipe = re.search(r"pip install --no-deps \S+\.whl\n(.*?)```", page, re.DOTALL)[1]
    already_there = {"torch>=2.1", "torchvision>=0.16", "numpy", "packaging", "pyyaml"}
    assert set(SETUP["DEPENDENCIES"]) - already_there <= set(recipe.replace('"', "").split())
