"""`test --beside`, which draws two segmentors' masks side by side."""

import numpy as np
import pytest
from PIL import Image
from support import command, last_error, score, train, write_config

from mmfewshot_ext.visualization import episodes
from mmfewshot_ext.visualization.drawing import CAPTION, TILE


@pytest.fixture(scope="module")
def untrained_bam(tmp_path_factory, stage_1):
    return train("bam_shapes", tmp_path_factory.mktemp("bam"), base_checkpoint=stage_1)


def tiles(config, checkpoint, folder, *flags):
    """The tiles of a test's first picture, without their captions, and the test's mIoU."""
    results = score(config, checkpoint, folder, "--show-dir", folder, *flags, num_episodes=2)
    picture = np.asarray(Image.open(folder / "0000.png"))[CAPTION:]
    return np.split(picture, picture.shape[1] // (TILE + 4), axis=1), results["mIoU"]


def test_each_mask_is_that_of_the_models_own_test(dbam, untrained_bam, tmp_path):
    first, first_score = tiles("dbam_shapes", dbam, tmp_path / "first")
    second, _ = tiles("bam_shapes", untrained_bam, tmp_path / "second")
    beside = ["--beside", "bam_shapes", untrained_bam.parent]
    both, both_score = tiles("dbam_shapes", dbam, tmp_path / "both", *beside)
    assert (first[3] != second[3]).any()
    np.testing.assert_array_equal(both, [*first[:3], second[3], first[3]])
    assert both_score == first_score


def test_the_second_model_keeps_its_own_pipeline(dbam, tmp_path, monkeypatch):
    line = 'test_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", size=65)]))'
    smaller = write_config(tmp_path, "dbam_shapes", line)
    drawn = []

    def keeping_logits(image, sample):
        drawn.append(sample.seg_logits.data.cpu().numpy())
        return image

    monkeypatch.setattr(episodes, "_predicted_mask", keeping_logits)
    tiles(smaller, dbam, tmp_path / "alone")
    alone = drawn[0]
    drawn.clear()
    tiles("dbam_shapes", dbam, tmp_path / "both", "--beside", smaller, dbam)
    np.testing.assert_allclose(drawn[0], alone, atol=1e-5)
    assert not np.allclose(drawn[1], alone, atol=1e-2)


def test_refusals(dbam, csam, tmp_path, capsys):
    def error(config, checkpoint, *flags, **options):
        assert command("test", config, checkpoint, "--work-dir", tmp_path, *flags, **options) == 1
        return last_error(capsys)

    beside = ["--show-dir", tmp_path / "out", "--beside"]
    assert "--show-dir" in error("dbam_shapes", dbam, "--beside", "dbam_shapes", dbam)
    assert "no few-shot segmentor" in error("dbam_shapes", dbam, *beside, "csam_shapes", csam)
    assert "few-shot segmentation" in error("csam_shapes", csam, *beside, "dbam_shapes", dbam)
    assert "does not fit" in error("dbam_shapes", dbam, *beside, "bam_shapes", dbam)
    fold_1 = train("pfenet_shapes", tmp_path / "fold_1", steps=1, fold=1)
    assert "the test classes" in error("dbam_shapes", dbam, *beside, "pfenet_shapes", fold_1)
    assert not (tmp_path / "out").exists()
