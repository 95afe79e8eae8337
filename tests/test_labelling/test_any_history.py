"""After any mix of runs, kills, failed writes, renames and edits, the tables tell the truth."""

import contextlib
import itertools
import os
import resource
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from colour_models import save
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from labelling_tasks import COLOURS, files_in, picture

NAMES = st.sampled_from(["a.bmp", "b.bmp", "c.bmp", "day/a.bmp", "day/d.bmp"])
IMAGES = st.tuples(st.sampled_from(list(COLOURS)), st.integers(10, 12))
STEADY = 5
"""Half of the images stay as they are, or a renamed folder could not be told from another one."""


class History(RuleBasedStateMachine):
    def __init__(self, task, scratch):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=scratch))
        self.task, self.numbers, self.folder = task, itertools.count(), Path("q")
        self.colours, self.contents = {}, {}
        for number in range(STEADY):
            self.write(f"steady{number}.bmp", ("red", 20 + number))
        save("out/mine.png", picture("green"))
        self.mine = Path("out/mine.png").read_bytes()

    def expected(self):
        return sorted((str(self.folder / name), colour) for name, colour in self.colours.items())

    @initialize(images=st.dictionaries(NAMES, IMAGES, min_size=2))
    def start(self, images):
        for name, image in images.items():
            self.write(name, image)
        self.run()

    @rule(name=NAMES, image=IMAGES)
    def write(self, name, image):
        """Every file has one size and one time, so only its content tells what it is."""
        path = save(self.folder / name, picture(*image))
        os.utime(path, (0, 0))
        self.colours[name], self.contents[name] = image[0], path.read_bytes()

    @rule(old=NAMES, new=NAMES | st.none())
    def rename_or_delete(self, old, new):
        if old in self.colours and new:
            (self.folder / new).parent.mkdir(exist_ok=True)
            (self.folder / old).replace(self.folder / new)
            self.colours[new], self.contents[new] = self.colours.pop(old), self.contents.pop(old)
        elif old in self.colours:
            (self.folder / old).unlink()
            del self.colours[old], self.contents[old]

    @rule()
    def rename_the_folder(self):
        self.folder = self.folder.rename(self.folder.with_name(f"q{next(self.numbers)}"))

    @rule()
    def move_the_output(self):
        self.folder = Path("..", self.folder)
        shutil.move("out", "deeper/out")
        os.chdir("deeper")

    @rule()
    def run(self):
        self.task.stream(self.folder)
        assert self.task.listed() == self.task.counted() == self.expected()

    @rule(moment=st.integers(0, 8), cut=st.integers(0, 30))
    def kill_a_run(self, moment, cut):
        """Go on from the folder as it was just before a file got its name."""
        replace, calls = Path.replace, itertools.count()

        def copy_first(draft, target):
            if next(calls) == moment:
                shutil.copytree("out", "killed")
            return replace(draft, target)

        with mock.patch.object(Path, "replace", copy_first):
            self.run()
        if Path("killed").exists():
            shutil.rmtree("out"), Path("killed").rename("out")
            for record in Path("out").glob(".mmfewshot_ext*"):
                if record.suffix in ("", ".json"):  # and leave a line of the record unfinished
                    with record.open("ab") as file:
                        file.write(b'\n{"wrote": {"a.png": "0123456789"'[:cut])

    @rule(size=st.integers(0, 6000))
    def fill_the_disk(self, size):
        """No file can grow past this size, so writes fail half way."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with contextlib.suppress(OSError):
                self.task.stream(self.folder)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    @invariant()
    def the_listing_is_valid_and_the_user_s_files_are_unchanged(self):
        if Path(self.task.listing).exists():
            files = [file for file, _ in self.task.listed()]
            assert len(files) == len(set(files))
        assert files_in(self.folder) == self.contents
        assert Path("out/mine.png").read_bytes() == self.mine

    def teardown(self):
        self.run()


def test_any_history(task, tmp_path):
    count = int(os.environ.get("HISTORIES", 12))
    quick = settings(max_examples=count, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(lambda: History(task, tmp_path), settings=quick)
