"""The parts of the build that pyproject.toml cannot express.

mmcv, mmcv-lite and onedl-mmcv all install the folder `mmcv`, so each overwrites the others, and a
requirement cannot say "any one of these". Under `pip install`, we therefore look at the target
environment and ask only for what it lacks. Every other build declares the standard dependencies.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent

DEPENDENCIES = [
    "torch>=2.1",
    "torchvision>=0.16",
    "ftfy",  # mmsegmentation imports these two without declaring them
    "regex",
    "timm>=1.0.15",
    "filelock",
    "jinja2",
    "numpy",
    "packaging",
    "pillow>=11.3",  # the first with AVIF in its wheels
    "pillow-heif",
    "pycocotools",
    "pyproj",
    "pyyaml",
    "safetensors",
    "scikit-image",
    "scipy",
    "tabulate",
    "tifffile",
    "imagecodecs",  # tifffile decodes LZW and JPEG with it
    "tqdm",
    "typing-extensions",
]
# The modules that several packages provide, each with our standard package and its versions.
INTERCHANGEABLE = {
    "cv2": ("opencv-python", ""),
    "mmengine": ("mmengine", ">=0.10.7,<1"),
    "mmcv": ("mmcv-lite", ">=2.1,<2.2"),
    "mmseg": ("mmsegmentation", ">=1.2.2,<2"),
    "mmpretrain": ("mmpretrain", ">=1.2,<2"),
}

# The target's Python runs this. It imports none of the modules that it looks for.
DESCRIBE_ENVIRONMENT = """
import importlib.metadata, importlib.util, json, pathlib, sys

specs = {module: importlib.util.find_spec(module) for module in sys.argv[1:]}
files = {module: spec.origin for module, spec in specs.items() if spec and spec.origin}
packages = reversed(list(importlib.metadata.distributions()))  # the first on the path wins
print(json.dumps({
    "modules": list(files),
    "mmcv_is_compiled": "mmcv" in files and any(pathlib.Path(files["mmcv"]).parent.glob("_ext.*")),
    "versions": {
        package.metadata.get("Name", "").lower().replace("_", "-"): package.metadata.get("Version")
        for package in packages if package.metadata
    },
}))
"""


def choose_dependencies(
    modules: list[str], versions: dict[str, str], mmcv_is_compiled: bool
) -> list[str]:
    """The requirements that complete an environment without breaking what works in it.

    Args:
        modules: Those of the interchangeable modules that the environment has.
        versions: The version of each installed package.
        mmcv_is_compiled: Whether its mmcv has the compiled operators.
    """
    chosen = list(DEPENDENCIES)
    for module, (package, supported) in INTERCHANGEABLE.items():
        from_another_package = module in modules and package not in versions
        if from_another_package or (module == "mmcv" and mmcv_is_compiled):
            continue
        if module in ("mmseg", "mmpretrain") and module not in modules and "onedl-mmcv" in versions:
            chosen.append(f"onedl-{package}")  # the official ones refuse the fork's version numbers
        else:
            chosen.append(package + supported)
    # Otherwise pip would replace torch to suit torchvision, and NumPy to suit the newest OpenCV.
    # Code that was compiled for the installed ones would then fail to import.
    if mmcv_is_compiled and "torch" in versions:
        chosen.append(f"torch=={versions['torch']}")
    if versions.get("numpy", "").startswith("1."):
        chosen.append("numpy<2")
    return chosen


def pip_is_installing() -> bool:
    """Whether this build is for `pip install`, and not for `pip wheel` or another tool."""
    if "PIP_BUILD_TRACKER" not in os.environ and "PIP_REQ_TRACKER" not in os.environ:
        return False
    # pip calls a build in the same way for both commands, so only its command line tells.
    if sys.platform == "linux":
        words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")
    else:
        import psutil

        # On Windows, a virtual environment's launcher stands between pip and this process.
        words = psutil.Process().parent().cmdline()
        if any(word.endswith("_in_process.py") for word in words):
            words = psutil.Process().parent().parent().cmdline()
    return next((word for word in words if word in ("install", "wheel")), None) != "wheel"


def target_python() -> str:
    """The Python that pip installs into."""
    if not Path(sys.prefix).name.startswith("pip-build-env-"):
        return sys.executable
    # pip made a virtual environment for the build, which records its maker from Python 3.11 on.
    settings = Path(sys.prefix, "pyvenv.cfg").read_text(encoding="utf-8")
    maker = re.search(r"^command = (.+?) -m venv", settings, re.MULTILINE)
    if maker is None:
        sys.exit("Cannot see whether you have mmcv. Install without --use-feature=venv-isolation")
    return maker[1]


def dependencies() -> list[str]:
    if not pip_is_installing():
        return choose_dependencies(modules=[], versions={}, mmcv_is_compiled=False)
    variables = dict(os.environ)
    if "pip-build-env-" in variables.get("PYTHONPATH", ""):
        # With these two variables, pip hides the target's packages from the build.
        del variables["PYTHONPATH"]
        variables.pop("PYTHONNOUSERSITE", None)
    command = [target_python(), "-c", DESCRIBE_ENVIRONMENT, *INTERCHANGEABLE]
    answer = subprocess.check_output(command, env=variables).splitlines()[-1]
    return choose_dependencies(**json.loads(answer))


class WheelForOneInstall(bdist_wheel):
    """Keeps pip from reusing, in another environment, a wheel that it built for this one.

    pip caches the wheel of a git commit or a source archive, which it unpacks into a temporary
    folder. It installs a wheel that it has just built whatever its name, but takes one from the
    cache only if the name gives a supported platform. So we name a platform that does not exist.
    """

    def run(self) -> None:
        super().run()
        if pip_is_installing() and re.search(r"pip-(install|req-build)-", str(ROOT)):
            for wheel in list(Path(self.dist_dir).glob("*-any.whl")):
                wheel.rename(wheel.with_name(wheel.name.replace("-any.whl", "-one_install.whl")))


class BuildWithMim(build_py):
    """Puts the configs, the tools and the model index into the package's `.mim` folder.

    `mim` and our own look-up of models by name read them there. Wheels get copies, and editable
    installs get links.
    """

    def run(self) -> None:
        super().run()
        mim = Path(ROOT if self.editable_mode else self.build_lib, "mmfewshot_ext", ".mim")
        shutil.rmtree(mim, ignore_errors=True)
        mim.mkdir(parents=True)
        for name in ("configs", "tools", "model-index.yml"):
            source = ROOT / name
            if self.editable_mode:
                (mim / name).symlink_to(Path("..", "..", name), source.is_dir())
            elif source.is_dir():
                shutil.copytree(source, mim / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, mim)


if __name__ == "__main__":
    setup(
        install_requires=dependencies(),
        cmdclass={"bdist_wheel": WheelForOneInstall, "build_py": BuildWithMim},
    )
