"""The cross-domain benchmark, on generated files in the layouts of its downloads."""

import csv
import json
import shutil

import colour_models
import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support import command
from torchvision import transforms

from mmfewshot_ext.apis.domain_table import MODEL, by_domain
from mmfewshot_ext.apis.published import published_rows
from mmfewshot_ext.datasets.readers import FSS1000, ISIC2018, ChestXray, Deepglobe, PascalVOC
from mmfewshot_ext.datasets.readers.isic import DIAGNOSES, IMAGES, MASKS
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.errors import FewShotError

TARGETS = ("deepglobe", "isic", "chest-x", "fss-1000")
# In the order of PATNet's folders: agriculture, urban, rangeland, forest, water and barren land.
LAND = 255 * np.uint8([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 1, 0], [0, 0, 1], [1, 1, 1]])


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def save_pair(image_path, mask_path, seed):
    """A red box on noise, whose mask has a row on each side of the threshold."""
    rng = np.random.default_rng(seed)
    image, mask = rng.integers(0, 256, (50, 70, 3), np.uint8), np.zeros((50, 70), np.uint8)
    box = np.s_[10:30, 5 + seed : 40]
    image[box], mask[box] = colour_models.RED, 255
    mask[30:32, :40] = [[128], [127]]
    save(image_path, image)
    save(mask_path, mask)


@pytest.fixture
def data(tmp_path):
    root = tmp_path / "data"
    # Tiles of 24 pixels. The first row has all classes, the second a strip under 4.8 %, and the
    # third some unknown land.
    scene = np.tile(LAND[0], (144, 144, 1))
    scene[:24] = np.roll(LAND.repeat(24, axis=0), 12, axis=0)
    scene[24, :24], scene[48:60, :24] = LAND[1], 0
    save(root / "Deepglobe/train/7_mask.png", scene)
    save(root / "Deepglobe/train/7_sat.jpg", scene // 2)
    rows = ["ID,Class"]
    for number in range(6):
        name = f"ISIC_{number:07}"
        rows.append(f"{name},{DIAGNOSES[number % 3]}")
        isic = root / "ISIC"
        save_pair(isic / IMAGES / f"{name}.jpg", isic / MASKS / f"{name}_segmentation.png", number)
    (root / "ISIC/class_id.csv").write_text("\n".join(rows))
    for number, (name, ending) in enumerate([("CHNCXR_0001_0", "_mask"), ("MCUCXR_0001_0", "")]):
        chest, fss = root / "LungSegmentation", root / "FSS-1000/accordion"
        save_pair(chest / f"CXR_png/{name}.png", chest / f"masks/{name}{ending}.png", number)
        save_pair(fss / f"{number + 1}.jpg", fss / f"{number + 1}.png", number)
    return root


def test_images_and_masks_are_those_of_patnets_loaders(data):
    readers = [
        ISIC2018(data / "ISIC"),
        ChestXray(data / "LungSegmentation"),
        FSS1000(data / "FSS-1000", size=400),
    ]
    for reader, count in zip(readers, (6, 2, 2), strict=True):
        assert len(reader.image_ids("val")) == count
        for image_id, areas in reader.areas("val").items():
            picture, labels = (Image.open(path) for path in reader.files(image_id))
            grey = torch.tensor(np.array(labels.convert("L")))
            expected = F.interpolate((grey >= 128).float()[None, None], (400, 400))[0, 0]
            image, mask = reader.read(image_id, *areas)
            assert np.array_equal(image[..., ::-1], transforms.Resize((400, 400))(picture))
            assert np.array_equal(mask, expected)
            assert list(areas.values()) == [expected.sum()]


def test_deepglobes_scenes_give_the_tiles_that_patnet_prepares(data, tmp_path):
    scenes = Deepglobe(data / "Deepglobe")
    expected = {"agriculture/7_20"}
    for column in range(6):
        expected |= {f"{scenes.classes[each]}/7_0{column}" for each in (column - 1, column)}
    assert set(scenes.image_ids("val")) == expected

    tile = np.s_[:24, 48:72]
    folder = tmp_path / "tiles/2/test"
    labels = np.array(Image.open(data / "Deepglobe/train/7_mask.png"))[tile]
    save(folder / "groundtruth/7_02.png", 255 * (labels == LAND[1]).all(2).view(np.uint8))
    (folder / "origin").mkdir()
    pixels = cv2.imread(str(data / "Deepglobe/train/7_sat.jpg"))[tile]
    cv2.imwrite(str(folder / "origin/7_02.jpg"), pixels)
    prepared = Deepglobe(tmp_path / "tiles")
    assert prepared.areas("val") == {"urban/7_02": {2: 400 * 200}}
    for ours, theirs in zip(*(r.read("urban/7_02", 2) for r in (scenes, prepared)), strict=True):
        assert np.array_equal(ours, theirs)


def test_isic_has_three_classes_or_one(data):
    root = data / "ISIC"
    assert [list(each) for each in ISIC2018(root).areas("val").values()] == [[1], [2], [3]] * 2
    (root / "class_id.csv").write_text("ID,Class\nISIC_0000000,nevus")
    with pytest.raises(FewShotError, match=r"gives none of .* for ISIC_0000001"):
        ISIC2018(root).areas("val")
    (root / "class_id.csv").unlink()
    with pytest.raises(FewShotError, match=r"class_id\.csv does not exist"):
        ISIC2018(root).areas("val")
    one = ISIC2018(root, num_classes=1)
    assert one.name == "ISIC 2018 (1 class)"
    assert [list(each) for each in one.areas("val").values()] == [[1]] * 6
    for number, path in enumerate(sorted((root / IMAGES).iterdir())):
        (root / IMAGES / str(number // 2 + 1)).mkdir(exist_ok=True)
        shutil.move(path, root / IMAGES / str(number // 2 + 1))
    assert [each for areas in ISIC2018(root).areas("val").values() for each in areas] == [
        1,
        1,
        2,
        2,
        3,
        3,
    ]
    with pytest.raises(FewShotError, match="must be 1 or 3"):
        ISIC2018(root, num_classes=2)


def test_an_image_with_no_mask_is_reported(data, monkeypatch):
    told = []
    monkeypatch.setattr(ChestXray, "tell", lambda _, lines: told.extend(lines))
    (data / "LungSegmentation/masks/MCUCXR_0001_0.png").unlink()
    assert ChestXray(data / "LungSegmentation").image_ids("val") == ["lungs/CHNCXR_0001_0"]
    assert len(told) == 1 and "no mask" in told[0] and "MCUCXR_0001_0.png" in told[0]


def test_dbams_four_configs_train_alike_on_all_twenty_classes():
    trainings = []
    for target in TARGETS:
        resolved = checked_config(load_config(f"dbam_r50_pascal-5i-to-{target}"))[1].to_dict()
        resolved["train_dataloader"]["dataset"].pop("num_episodes")
        trainings.append([resolved["model"], resolved["train_dataloader"]])
    assert all(each == trainings[0] for each in trainings)
    assert trainings[0][1]["dataset"]["reader"]["type"] == "PascalVOC"
    assert PascalVOC().class_ids("train") == list(range(1, 21))


def test_one_command_gives_the_four_columns(data, launched, monkeypatch):
    monkeypatch.chdir(data.parent)
    for target in TARGETS:
        lines = [
            f"_base_ = 'mmfewshot_ext::segment/segment_dinov2-s_{target}.py'",
            "model = dict(_delete_=True, type='ColourSegmentor')",
            "num_episodes, skip_rare_classes = 6, True",
            "test_dataloader = dict(num_workers=0)",
        ]
        (data.parent / f"colour_{target}.py").write_text("\n".join(lines))
    configs = [f"colour_{target}.py" for target in TARGETS]
    assert (
        command("cross-validate", *configs, "--shots", 1, "--published", "--work-dir", "out") == 0
    )

    out = data.parent / "out"
    results = [json.loads(path.read_text()) for path in out.glob("test/*/results.json")]
    scores = {result["dataset"]: result["mIoU"] for result in results}
    ours, *published = csv.DictReader((out / "table.csv").read_text().splitlines())
    datasets = ["Deepglobe", "ISIC 2018 (3 classes)", "Chest X-ray", "FSS-1000"]
    assert list(ours) == ["Config", "Shots", *datasets, "Mean", "Source"]
    assert (ours["Config"], ours["Source"]) == ("colour", "")
    assert {name: float(ours[name]) for name in datasets} == pytest.approx(scores, abs=0.006)
    assert float(ours["Mean"]) == pytest.approx(np.mean(list(scores.values())), abs=0.011)
    # In the benchmark's episodes, each class has the same number of turns.
    assert sum(key.startswith("IoU/") for result in results for key in result) == 6 + 3 + 1 + 1
    patnet = next(row for row in published if row["Config"] == "PATNet (published)")
    assert patnet["Mean"] == "56.06"  # as its source prints it
    assert "Published rows are from: Tong et al. 2025" in (out / "table.tex").read_text()
    assert "FB-IoU" in (out / "table_details.md").read_text()


def test_rows_are_joined_by_model_and_no_score_is_lost():
    tests = [
        ("a-to-deepglobe", "Deepglobe", "first"),
        ("a-to-chest-x", "Chest X-ray", "first"),
        ("a-boxes", "Chest X-ray", "first"),
        ("b_deepglobe", "Deepglobe", "second"),
    ]
    rows = [
        {"Config": config, "Dataset": dataset, "Shots": 1, MODEL: model, "mIoU": float(score)}
        for score, (config, dataset, model) in enumerate(tests)
    ]
    assert by_domain(rows) == [
        {"Config": "a", "Shots": 1, "Deepglobe": 0, "Chest X-ray": 1},
        {"Config": "a-boxes", "Shots": 1, "Chest X-ray": 2},
        {"Config": "b_deepglobe", "Shots": 1, "Deepglobe": 3},
    ]


def test_published_rows_match_the_dataset_the_shots_and_the_ways(monkeypatch):
    warnings = []
    monkeypatch.setattr("mmfewshot_ext.apis.published.print_log", lambda *a: warnings.append(a[0]))
    measured = [
        {"Dataset": "Omniglot", "Shots": 1, "Ways": 20},
        {"Dataset": "ISIC 2018 (1 class)", "Shots": 1},
    ]
    scores = {row["Config"]: row["Accuracy"] for row in published_rows(measured)}
    assert scores["MAML (published)"] == 95.8 and "MANN (published)" not in scores
    assert warnings == ["There are no published rows for 1-shot ISIC 2018 (1 class)"]
