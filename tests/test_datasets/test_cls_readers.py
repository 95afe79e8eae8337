import shutil
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import command, last_error, real_data, reference, score, train

from mmfewshot_ext.datasets import readers
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_table

FOLDERS = "csam_conv4_folders"


@pytest.fixture(scope="module")
def mini_imagenet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mini")
    with tarfile.open(real_data("mini-imagenet.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / "mini-imagenet"


def class_folders(root, counts):
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        (root / name / "Thumbs.db").touch()
        for number in range(count):
            Image.new("RGB", (9, 7), (number, 0, 0)).save(root / name / f"{number}.PNG")
    return root


@pytest.mark.parametrize(
    ("reader", "sizes"),
    [
        (readers.CUB, (100, 50, 50)),
        (readers.DTD, (37, 0, 10)),
        (readers.StanfordDogs, (100, 0, 20)),
        (readers.StanfordCars, (176, 0, 20)),
        (readers.Omniglot, (4 * 1200, 0, 4 * 423)),
    ],
)
def test_split_sizes(reader, sizes):
    counts = Counter(reader("unused").parts([]).values())
    assert (counts["train"] + counts["hold_out"], counts["val"], counts["test"]) == sizes


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("cub", "CUB_200_2011"),
        ("dtd", "dtd"),
        ("stanford-dogs", "stanford_dogs"),
        ("stanford-cars", "stanford_cars"),
        ("omniglot", "omniglot"),
        ("mini-imagenet", None),
    ],
)
def test_each_dataset_trains_and_tests(name, folder, tmp_path, request):
    root = real_data(folder) if folder else request.getfixturevalue("mini_imagenet")
    options = dict(data_root=root, num_queries=3, num_episodes=2)
    checkpoint = train(f"csam_conv4_{name}", tmp_path, steps=1, **options)
    results = score(f"csam_conv4_{name}", checkpoint, tmp_path, **options)
    assert (results["num_ways"], results["num_queries"], results["transductive"]) == (5, 3, False)
    if name == "mini-imagenet":
        options["data_root"] = real_data("CUB_200_2011")
        results = score("csam_conv4_mini-imagenet-to-cub", checkpoint, tmp_path, **options)
        assert (results["dataset"], results["trained_on"]) == ("CUB-200-2011", "miniImageNet")


def test_the_shipped_omniglot_weights(tmp_path):
    results = score("csam_conv4_omniglot", None, tmp_path, data_root=real_data("omniglot"))
    assert results["num_classes"] == 4 * 423
    assert results["accuracy"] >= 98.5


@pytest.mark.parametrize(
    ("shots", "transductive", "expected", "on_these_episodes"),
    # Each file of weights once, and each kind of statistics.
    [(1, True, 50.77, 50.27), (5, False, 62.01, 61.28)],
)
def test_relation_network_s_released_weights(
    shots, transductive, expected, on_these_episodes, mini_imagenet, tmp_path
):
    """100 episodes leave room for chance, so our own score on them is checked closely too."""
    parts = "feature_encoder", "relation_network"
    files = [
        reference("relation_net", f"miniimagenet_{part}_5way_{shots}shot.pkl") for part in parts
    ]
    assert command("convert", "relation-net", *files, tmp_path / "weights.pth") == 0
    options = dict(num_shots=shots, num_queries=3 if shots == 1 else 5, transductive=transductive)
    options["num_episodes"] = 100
    config = "relation-net_conv4-released_mini-imagenet"
    results = score(config, tmp_path / "weights.pth", tmp_path, data_root=mini_imagenet, **options)
    print(f"{options}: {results['accuracy']:.2f} +/- {results['accuracy_ci95']:.2f}")
    assert results["accuracy"] == pytest.approx(expected, abs=2)
    assert results["accuracy"] == pytest.approx(on_these_episodes, abs=0.2)


def test_omniglot_is_the_same_downloaded_or_unpacked(tmp_path):
    drawing = np.triu(np.full((4, 4), 255, np.uint8))
    for archive, character in zip(readers.omniglot.ARCHIVES, ("Latin", "Gurmukhi"), strict=True):
        folder = tmp_path / "unpacked" / archive / character / "character42"
        folder.mkdir(parents=True)
        Image.fromarray(drawing).save(folder / "1.png")
        shutil.make_archive(tmp_path / "site" / archive, "zip", tmp_path / "unpacked", archive)
    fetched = readers.Omniglot(
        str(tmp_path / "new"), download=True, url=(tmp_path / "site").as_uri()
    )
    for reader in (fetched, readers.Omniglot(str(tmp_path / "unpacked"))):
        members = reader.members("test")
        assert len(members) == 4
        (image,) = members["Gurmukhi/character42/rot090"]
        np.testing.assert_equal(reader.image(image)[..., 0], np.rot90(drawing))
    assert zipfile.is_zipfile(tmp_path / "new" / "images_background.zip")
    with pytest.raises(
        FewShotError, match=r"Cannot download .*images_background\.zip.*put that file in"
    ):
        readers.Omniglot(str(tmp_path / "x"), True, (tmp_path / "nowhere").as_uri()).classes()


def test_holding_out_tests_on_classes_that_training_leaves(tmp_path):
    root = str(class_folders(tmp_path, dict.fromkeys("abcdefgh", 1)))
    usual, tuning = readers.ClassFolders(root), readers.ClassFolders(root, hold_out=True)
    splits = ["".join(r.members(split)) for r in (usual, tuning) for split in ("train", "test")]
    assert splits == ["abcefg", "dh", "acefg", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "class,split\nâne,train\n007,test\n",
        '\ufeff"Class","Split"\r\n"âne","Train"\r\n"007","test"\r\n,\r\n',
        "sep=;\nMy classes;\n\nsplit;class;notes\ntrain; âne ;x\ntest;007;\n",
        "class\tsplit\na\u0302ne\ttrain\n007\ttest",
    ],
)
def test_split_files_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "split.csv").write_bytes(text.encode())
    reader = readers.ClassFolders(str(tmp_path), str(tmp_path / "split.csv"))
    assert reader.parts([]) == {"âne": "train", "007": "test"}


def test_a_table_in_another_encoding_is_named(tmp_path):
    (tmp_path / "split.csv").write_text("class,split\nâne,train\n", "cp1252")
    with pytest.raises(FewShotError, match=r"split\.csv as UTF-8"):
        read_table(tmp_path / "split.csv", ["class"])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "holds no images"),
        (dict.fromkeys("abcd", 4), "5 ways need as many train classes, but {} has 3: a, b, c"),
        (
            dict.fromkeys("abcdefg", 4) | {"b": 2, "e": 0},
            "needs 4 of a class, but b has 2, e has 0",
        ),
    ],
)
def test_too_little_data_stops_before_training(counts, message, tmp_path, capsys):
    root = class_folders(tmp_path / "data", counts)
    root.mkdir(exist_ok=True)
    assert command("train", FOLDERS, "--work-dir", tmp_path, data_root=root, num_queries=3) == 1
    assert message.format(root) in last_error(capsys)
    assert not list(tmp_path.glob("*.pth"))
