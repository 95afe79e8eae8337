import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmfewshot_ext.datasets.episode_file import read_episodes, write_episodes
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import MAX_DEPTH, check_writable, read_json, read_table
from mmfewshot_ext.structures import Episode, Item


@given(st.text('[]{}"\\\n猫∢', max_size=12), st.sampled_from(["utf-8", "utf-16"]))
def test_the_depth_limit_is_exact_whatever_the_strings_hold(tmp_path_factory, text, encoding):
    path, value = tmp_path_factory.getbasetemp() / "deep.json", text
    for level in range(MAX_DEPTH):
        value = [text, value] if level % 2 else {text: value}
    path.write_text(json.dumps(value, ensure_ascii=False), encoding)
    assert read_json(path) == value
    path.write_text(json.dumps([value], ensure_ascii=False), encoding)
    with pytest.raises(FewShotError, match="deeper than the limit of 100 levels"):
        read_json(path)


def test_a_row_with_a_cell_too_many_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,\n1,2,\n")
    assert read_table(tmp_path / "a.csv", ["y"]) == [("2",)]
    (tmp_path / "a.csv").write_text("x,y,\n1,5,2\n")
    with pytest.raises(FewShotError, match="more cells than the 2 columns"):
        read_table(tmp_path / "a.csv", ["y"])


def test_an_output_is_tried_without_leaving_anything(tmp_path):
    check_writable(tmp_path / "new/deeper/a.csv")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    with pytest.raises(FewShotError, match="file is a file, not a folder"):
        check_writable(tmp_path / "file/deeper/a.csv")


@pytest.mark.parametrize("kept", [b"PK\x03\x04\xff", b'{"mine": 1}', b"[1]", b'[{"mine": 1}]'])
def test_episodes_replace_only_episodes(tmp_path, kept):
    for seed in 1, 2:
        episodes = [Episode((Item(1, "a"),), (Item(1, "b"),), seed)]
        write_episodes(tmp_path / "e.json", episodes)
    assert read_episodes(tmp_path / "e.json") == episodes
    (tmp_path / "w.pth").write_bytes(kept)
    with pytest.raises(FewShotError, match="not an episode file"):
        write_episodes(tmp_path / "w.pth", episodes)
    assert (tmp_path / "w.pth").read_bytes() == kept
