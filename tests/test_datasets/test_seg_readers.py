import json
import os
import shutil

import numpy as np
import pytest
from colour_models import save
from PIL import Image
from pycocotools.coco import COCO
from scipy.io import savemat
from support import dataset_of, real_data

from mmfewshot_ext.datasets.readers import FSS1000, Coco20i, CocoJSON, LabelMapFolders, Pascal5i
from mmfewshot_ext.datasets.readers.base import SPLITS
from mmfewshot_ext.datasets.readers.segmentation import count_pixels
from mmfewshot_ext.errors import FewShotError

CONFIG = "dbam_r50_pascal-5i"


def label_map(areas):
    """A 64 x 64 map with so many pixels of each class."""
    values = np.repeat(list(areas), list(areas.values()))
    return np.pad(values, (0, 64 * 64 - len(values))).reshape(64, 64).astype(np.uint8)


def voc_tree(root, train, val):
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    for name, images in (("train", train), ("val", val)):
        (root / f"ImageSets/Segmentation/{name}.txt").write_text("\r\n".join(images), "utf-8-sig")
        for image, areas in images.items():
            Image.fromarray(label_map(areas)).save(root / f"SegmentationClass/{image}.png")
            Image.new("RGB", (64, 64)).save(root / f"JPEGImages/{image}.jpg")
    return str(root)


def ids_in(path):
    return [
        line.split()[0].rsplit("/")[-1].removesuffix(".jpg")
        for line in path.read_text().splitlines()
    ]


def test_the_two_filters(tmp_path):
    train = {"a": {6: 2048}, "b": {6: 3000, 255: 9}, "small": {6: 2047}, "novel": {6: 3000, 1: 1}}
    options = dict(data_root=voc_tree(tmp_path, train, {}), skip_rare_classes=True)
    assert dataset_of(CONFIG, "train", **options).sampler.members == {6: ["a", "b"]}
    loose = dataset_of(CONFIG, "train", drop_novel_images=False, min_pixels=1, **options)
    assert loose.sampler.members == {6: list(train)}
    assert len(loose.skipped_classes) == 14


def test_stage_1_labels_number_the_base_classes():
    labels = Pascal5i(fold=1).base_labels(np.array([[0, 5, 6, 10, 11, 20, 255]], np.uint8))
    assert labels.tolist() == [[0, 5, 0, 0, 6, 15, 255]]


def test_the_index_follows_the_labels_and_leaves_the_dataset_alone(tmp_path):
    root = voc_tree(tmp_path, {}, {"a": {1: 10}})
    files = sorted(tmp_path.rglob("*"))
    assert Pascal5i(root).areas("val") == Pascal5i(root).areas("val") == {"a": {1: 10}}
    Image.fromarray(label_map({2: 10})).save(tmp_path / "SegmentationClass/a.png")
    assert Pascal5i(root).areas("val") == {"a": {2: 10}}
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("folder", ["SegmentationClassAug", "../../benchmark_RELEASE/dataset/cls"])
def test_sbd_gives_the_standard_list(folder, tmp_path):
    standard = (SPLITS / "pascal_train.txt").read_text().split()
    root = tmp_path / "VOCdevkit/VOC2012"
    voc_tree(root, {standard[0]: {7: 5}}, {})
    sbd = (root / folder).resolve()
    sbd.mkdir(parents=True)
    sample = tmp_path / ("sample.mat" if "cls" in folder else "sample.png")
    if "cls" in folder:
        savemat(sample, {"GTcls": {"Segmentation": label_map({9: 4})}})
    else:
        Image.fromarray(label_map({9: 4})).save(sample)
    for image in [*standard, "2099_000001"]:
        os.link(sample, sbd / f"{image}{sample.suffix}")
    reader = Pascal5i(str(root))
    assert reader.image_ids("train") == standard
    assert len(set(standard)) == 5953
    assert [reader.labels(image).max() for image in standard[:2]] == [7, 9]
    (sbd / f"{standard[5]}{sample.suffix}").unlink()
    with pytest.raises(FewShotError, match=f"no labels for {standard[5]}"):
        Pascal5i(str(root)).image_ids("train")


def test_the_lists_are_pfenet_s(tmp_path):
    train, val = (
        ids_in(real_data("lists/pfenet", name))
        for name in ("voc_sbd_merge_noduplicate.txt", "val.txt")
    )
    voc_tree(tmp_path, {}, {})
    (tmp_path / "ImageSets/Segmentation/val.txt").write_text("\n".join(val))
    (tmp_path / "SegmentationClassAug").mkdir()
    for folder, images in (("SegmentationClass", val), ("SegmentationClassAug", train + val)):
        for image in images:
            (tmp_path / folder / f"{image}.png").touch()
    reader = Pascal5i(str(tmp_path))
    assert (reader.image_ids("train"), reader.image_ids("val")) == (train, val)
    assert (len(train), len(val), set(train) & set(val)) == (5953, 1449, set())


@pytest.mark.parametrize("fold", range(4))
def test_val_images_are_bam_s(fold):
    dataset = dataset_of(CONFIG, data_root=str(real_data("VOCdevkit/VOC2012")), fold=fold)
    theirs = set(ids_in(real_data(f"lists/bam_val/data_list_{fold}.txt"))) & set(dataset.areas)
    assert set().union(*dataset.sampler.members.values()) == theirs


def test_coco_splits():
    assert Coco20i(fold=1).novel_ids == list(range(2, 81, 4))
    assert Coco20i(fold=1, contiguous=True).novel_ids == list(range(21, 41))
    assert Coco20i().names([1, 5, 77]) == ["person", "airplane", "scissors"]


@pytest.mark.parametrize("images", ["train", "val"])
def test_coco_masks_are_pycocotools_own(images):
    coco = COCO(real_data(f"coco/annotations/instances_{images}2014.json"))
    reader = Coco20i(str(real_data("coco")))
    areas, crowds = reader.areas(images), 0
    for image in coco.imgs.values():
        name, annotations = f"{images}2014/{image['file_name']}", coco.imgToAnns[image["id"]]
        masks = {}
        for annotation in annotations:
            key = (
                0
                if annotation["iscrowd"]
                else sorted(coco.cats).index(annotation["category_id"]) + 1
            )
            masks[key] = masks.get(key, 0) | coco.annToMask(annotation)
        crowd = masks.pop(0, 0)
        crowds += np.any(crowd)
        assert areas[name] == {key: mask.sum() for key, mask in masks.items() if mask.any()}
        for class_id, mask in masks.items():
            np.testing.assert_equal(reader.mask(name, class_id), np.where(mask, 1, 255 * crowd))
    assert crowds or images == "train"


def test_coco_2017_is_read_where_that_is_what_is_there(tmp_path):
    (tmp_path / "annotations").mkdir()
    (tmp_path / "val2017").symlink_to(real_data("coco/val2014"))
    shutil.copy(
        real_data("coco/annotations/instances_val2014.json"),
        tmp_path / "annotations/instances_val2017.json",
    )
    reader = Coco20i(str(tmp_path))
    images = reader.image_ids("val")
    assert len(images) == 97
    assert reader.read(images[0])[0].ndim == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_own_coco_json(encoding, tmp_path):
    def box(category, left, right, **extra):
        outline = [left, 0, right, 0, right, 4, left, 4]
        return dict(image_id=7, category_id=category, segmentation=[outline], **extra)

    data = dict(
        images=[dict(id=7, file_name="a.png", height=4, width=8)],
        categories=[dict(id=9, name="écrou"), dict(id=3, name="bolt")],
        annotations=[box(9, 1, 2), box(3, 0, 4), box(3, 3, 6, iscrowd=1)],
    )
    data["images"].append(dict(id=8, file_name="unlabelled.png", height=4, width=8))
    (tmp_path / "val").mkdir(), (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/val.json").write_text(json.dumps(data, ensure_ascii=False), encoding)
    reader = CocoJSON(["bolt", "écrou"], ["écrou"], str(tmp_path))
    assert reader.areas("val") == {"val/a.png": {1: 24, 2: 4}}
    assert reader.labels("val/a.png")[0].tolist() == [1, 2, 1, 1, 1, 1, 0, 0]
    assert reader.mask("val/a.png", 1)[0].tolist() == [1, 1, 1, 1, 1, 1, 0, 0]
    assert reader.files("val/a.png") == [tmp_path / "val/a.png", tmp_path / "annotations/val.json"]
    assert len(CocoJSON(["bolt"], ["bolt"], str(tmp_path), negatives=True).areas("val")) == 2
    with pytest.raises(FewShotError, match="no category named nut"):
        CocoJSON(["bolt", "nut"], ["nut"], str(tmp_path)).areas("val")


def write_coco(path, *files):
    outline = [0, 0, 4, 0, 4, 4, 0, 4]
    data = dict(
        images=[dict(id=i, file_name=file, height=4, width=8) for i, file in enumerate(files)],
        categories=[dict(id=1, name="bolt")],
        annotations=[
            dict(image_id=0, category_id=1, segmentation=[], bbox=[0, 0, 8, 4]),
            dict(image_id=0, category_id=1, segmentation=[outline]),
        ],
    )
    path.write_text(json.dumps(data))
    return path


@pytest.mark.parametrize("again", ["day/a.png", "day\\a.png", "./day/a.png"])
def test_one_file_under_two_image_ids_is_refused(tmp_path, again):
    path = write_coco(tmp_path / "val.json", "day/a.png", again)
    for reader in CocoJSON(["bolt"], ["bolt"]), Coco20i():
        with pytest.raises(FewShotError, match=r"val\.json lists day/a\.png under two image ids"):
            reader.index(path)


def test_an_export_of_label_studio_is_a_dataset(tmp_path, monkeypatch):
    write_coco(tmp_path / "result.json", "../../media/upload/4/3fa91c07-a.png")
    save(tmp_path / "images/3fa91c07-a.png", np.zeros((4, 8, 3), np.uint8))
    reader, said = CocoJSON(["bolt"], ["bolt"], str(tmp_path), "result.json", "."), []
    monkeypatch.setattr(reader, "tell", said.extend)
    ((image, areas),) = reader.areas("val").items()
    assert areas == {1: 16} and reader.image(image).shape == (4, 8, 3)
    assert len(said) == 1 and "rectangles from Label Studio" in said[0]


def test_own_label_maps_name_their_faults(tmp_path):
    def reader():
        return LabelMapFolders(["background", "a", "b"], ["b"], str(tmp_path))

    (tmp_path / "ann_dir/val").mkdir(parents=True)
    save(tmp_path / "img_dir/val/X.JPG", Image.new("RGB", (60, 64)))
    with pytest.raises(FewShotError, match=r"X\.JPG has no mask"):
        reader().areas("val")
    save(tmp_path / "ann_dir/val/x.png", label_map({3: 1}))
    with pytest.raises(FewShotError, match=r"x\.png, the names a, b do not match.* 0, 3.*values="):
        reader().areas("val")
    save(tmp_path / "ann_dir/val/x.png", label_map({2: 1}))
    with pytest.raises(FewShotError, match="is 60x64, but its labels 64x64"):
        reader().read("val/X.JPG")


def own_folders(root, masks, classes, image_options=None, **options):
    """A dataset with the first mask in the training list, and the others in the val list."""
    for number, mask in enumerate(masks):
        images = "val/day1" if number else "train"
        image = label_map({255: 640})
        save(root / f"img_dir/{images}/{number}.png", image, **(image_options or {}))
        save(root / f"ann_dir/{images}/{number}_mask.png", mask)
    return LabelMapFolders(classes, classes, str(root), **options)


RED, GREEN = (np.uint8(colour) * label_map({1: 640})[..., None] for colour in np.eye(3)[:2] * 200)


@pytest.mark.parametrize(
    "masks, classes, options, expected",
    [
        ([label_map({1: 640}), label_map({255: 640})], ["a"], {}, {1: 640}),
        ([label_map({255: 9}), label_map({255: 640})], ["a"], {}, {1: 640}),
        ([label_map({1: 900, 255: 9}), label_map({255: 640})], ["a"], {}, {}),
        ([label_map({1: 9}), label_map({3: 640, 255: 9})], ["a", "b", "c"], {}, {3: 640}),
        ([GREEN, RED], ["a", "b"], {}, {2: 640}),
        ([GREEN, RED], ["a", "b"], dict(values=["#c80000", "#00c800"]), {1: 640}),
        ([label_map({1: 9}), label_map({7: 40, 255: 600})], ["a"], dict(instances=True), {1: 640}),
    ],
)
def test_own_masks_are_judged_over_both_lists(tmp_path, masks, classes, options, expected):
    reader = own_folders(tmp_path, masks, classes, **options)
    assert reader.areas("val") == {"val/day1/1.png": expected}
    assert count_pixels(reader.labels("val/day1/1.png")) == expected


@pytest.mark.parametrize("tagged", [True, False])
def test_exif_turns_an_image_and_its_label_map_alike(tmp_path, tagged):
    exif = Image.Exif()
    exif[0x0112] = 3
    mask = label_map({1: 640})
    reader = own_folders(tmp_path, [mask], ["a"], dict(exif=exif), stored_pixels=not tagged)
    if tagged:
        save(tmp_path / "ann_dir/train/0_mask.png", mask, exif=exif)
    image, labels = reader.read("train/0.png")
    assert labels[-1].all() and np.array_equal(image[..., 0], labels * 255)


def test_fss_1000_reads_both_kinds_of_mask():
    root = str(real_data("FSS-1000"))
    areas = FSS1000(root, all_classes=True).areas("val")
    shares = [round(100 * sum(found.values()) / 224**2) for found in areas.values()]
    assert shares == [22, 12, 32, 27, 39, 2, 5, 5, 6, 2]
    with pytest.raises(FewShotError, match="all_classes=True"):
        FSS1000(root).areas("val")
