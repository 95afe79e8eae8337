import runpy

import pytest
from support import ROOT


@pytest.mark.parametrize("name", ["commands.md", "python-api.md"])
def test_the_reference_is_current(name):
    page = runpy.run_path(str(ROOT / "docs/make_reference.py"))["PAGES"][name]
    assert (ROOT / "docs" / name).read_text("utf-8") == page(), "run `make reference`"
