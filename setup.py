"""Puts the configs, the tools and the model index into the package's `.mim` folder.

`mim` and our own look-up of models by name read them there. Wheels get copies, and editable
installs get links.
"""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithMim(build_py):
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


setup(cmdclass={"build_py": BuildWithMim})
