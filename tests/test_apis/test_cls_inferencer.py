import json

import numpy as np
import pytest
import safetensors.torch
import torch
from colour_models import scene, write_config
from support import DATA, dataset_of

from mmfewshot_ext.apis import FewShotClsInferencer, Support
from mmfewshot_ext.errors import FewShotError

RED, GREEN, BLUE = (scene(label)[0] for label in (1, 2, 3))
STORED = DATA / "support_v1.safetensors"


@pytest.fixture(scope="module")
def classify(tmp_path_factory):
    return FewShotClsInferencer(write_config(tmp_path_factory.mktemp("config"), "classify"))


@pytest.mark.parametrize("labels", [["r", "g", "r"], [7, 3, 7], np.array([7, 3, 7])])
def test_labels_come_back_as_given(classify, labels, tmp_path):
    classify.encode_support(images=[RED, GREEN, RED], labels=labels).save(tmp_path / "support")
    predictions = classify([GREEN, RED], support=tmp_path / "support")["predictions"]
    assert [each["pred_class"] for each in predictions] == [labels[1], labels[0]]
    assert all(0.99 < each["pred_score"] <= 1 for each in predictions)


def test_a_result_depends_on_neither_other_queries_nor_class_order(csam):
    classify, reader = FewShotClsInferencer("csam_shapes", csam), dataset_of("csam_shapes").reader
    classes = dict(list(reader.classes().items())[:4])
    images = [reader.image(members[0]) for members in classes.values()]
    queries = [reader.image(members[1]) for members in classes.values()]
    support = classify.encode_support(images, list(classes))
    reordered = classify.encode_support(images[::-1], list(classes)[::-1])
    together = classify(queries, support, batch_size=3)["predictions"]
    for query, expected in zip(queries, together, strict=True):
        (alone,) = classify(query, reordered)["predictions"]
        assert alone["pred_class"] == expected["pred_class"]
        assert alone["pred_scores"] == pytest.approx(expected["pred_scores"], abs=1e-4)


def test_transductive_models_are_refused(csam):
    with pytest.raises(FewShotError, match="would depend on the other queries"):
        FewShotClsInferencer("csam_shapes", csam, cfg_options={"transductive": True})


@pytest.mark.parametrize(
    "labels, message",
    [(None, "one label"), (["a"], "one label"), ("ab", "one label"), ([1, 1], "fewer than two")],
)
def test_bad_labels(classify, labels, message):
    with pytest.raises(FewShotError, match=message):
        classify.encode_support([RED, GREEN], labels)


def test_a_support_of_version_1_still_opens_and_fits_its_model(classify):
    predictions = classify([BLUE, RED], STORED)["predictions"]
    assert [each["pred_class"] for each in predictions] == ["青", "red"]


def test_a_fitted_head_is_saved_whole(tmp_path, monkeypatch):
    classify = FewShotClsInferencer(write_config(tmp_path, "classify"))

    def nearest(support, queries):
        return -torch.cdist(queries, support["shots"])[:, :, None].where(support["own"], 9).amin(1)

    def fit(features, labels, count):
        return {"shots": features, "own": labels[:, None] == torch.arange(count)}

    monkeypatch.setattr(classify.model.head, "fit", fit, raising=False)
    monkeypatch.setattr(classify.model.head, "forward", nearest)
    classify.encode_support([RED, GREEN, BLUE], ["a", "b", "a"]).save(tmp_path / "support")
    predictions = classify([BLUE, GREEN, RED], tmp_path / "support")["predictions"]
    assert [each["pred_class"] for each in predictions] == ["a", "b", "a"]


def test_other_weights_refuse_a_support(tmp_path):
    classify = FewShotClsInferencer(write_config(tmp_path, "classify"))
    classify.model.backbone.gain[0] += 1e-3
    with pytest.raises(FewShotError, match="encoded by another model"):
        classify.load_support(STORED)


def test_truncated_foreign_and_newer_files_get_one_line(tmp_path):
    path, whole = tmp_path / "support", STORED.read_bytes()
    torch.save({"a": torch.ones(1)}, path)
    newer = {"mmfewshot_ext.support": json.dumps({"version": 99})}
    cases = [
        *((whole[:size], "is truncated") for size in (0, 5, 100, len(whole) - 1)),
        (path.read_bytes(), "is not a saved support"),
        (safetensors.torch.save({"a": torch.ones(1)}), "is not a saved support"),
        (safetensors.torch.save({"a": torch.ones(1)}, newer), "was written by a newer"),
        (whole[:-4] + bytes(4), "is damaged"),
    ]
    for data, message in cases:
        path.write_bytes(data)
        with pytest.raises(FewShotError, match=f"^{path}.* {message}.*$"):
            Support.load(path)
