"""Against outputs of the authors' code on seeded weights: Jia-Research-Lab/PFENet at fbf893d, and
juhongm999/hsnet at 6b1bc12. The 5-shot cases are stored here; the others need the references."""

import json
import re
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from support import DATA, command, dataset_of, last_error, model_of, real_data, reference, score

from mmfewshot_ext.apis.convert import HSNET, PFENET
from mmfewshot_ext.datasets.authors_transforms import IgnoredAsBackground
from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.evaluation import EpisodeIoU, predicted_mask
from mmfewshot_ext.models.layers.resize import restore

CONFIGS = {method: f"{method}_r50-released_pascal-5i" for method in ("pfenet", "hsnet")}
pytestmark = pytest.mark.usefixtures("full_precision")
each_case = pytest.mark.parametrize("shots", [1, 5])
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


@pytest.fixture
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def seeded_state(method):
    """The weights behind the stored outputs. PFENet's backbone is the same as BAM's."""
    recipe = json.loads((DATA / method / "recipe.json").read_text())
    if method == "pfenet":
        bam = json.loads((DATA / "bam" / "recipe.json").read_text())["tensors"]
        recipe |= {name: entry for name, entry in bam.items() if name.startswith("layer")}
    state = {}
    for name, (shape, centre, spread) in recipe.items():
        noise = np.random.RandomState(zlib.crc32(f"0:{name}".encode())).uniform(-1, 1, shape)
        if isinstance(centre, list):
            centre = np.resize(centre, shape)
        value = torch.tensor(centre + spread * noise)
        state[f"module.{name}"] = value.long() if "num_batches" in name else value.float()
    return state


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds each method's file as its authors write it, and that file converted."""
    folder = tmp_path_factory.mktemp("baselines")
    pfenet = {"epoch": 0, "state_dict": seeded_state("pfenet"), "optimizer": {}}
    for method, contents in (("pfenet", pfenet), ("hsnet", seeded_state("hsnet"))):
        source = folder / f"{method}_released.pth"
        torch.save(contents, source, _use_new_zipfile_serialization=False)
        assert command("convert", method, source, folder / f"{method}.pth", "--fold", 0) == 0
    return folder


def load_case(method, shots, folder, device):
    name = f"case_{shots}shot.npz"
    case = np.load(DATA / method / name if shots == 5 else reference(method, name))
    model = model_of(CONFIGS[method])
    load_for_inference(model, load_config(CONFIGS[method]), folder / f"{method}.pth")
    arrays = dict(
        support_images=np.flip(case["support_images"], -1),
        support_labels=case["support_masks"],
        query_images=np.flip(case["query_images"], -1)[:, None],
        query_labels=case["query_masks"][:, None],
    )
    model.to(device)
    return (
        case,
        model,
        model.data_preprocessor({k: torch.tensor(v.copy()) for k, v in arrays.items()}),
    )


def assert_matches(outputs, case, tolerance):
    for key, value in outputs.items():
        error = np.abs(value.cpu().numpy().ravel() - case[key].ravel()).max()
        print(f"{key}: {error / np.abs(case[key]).max():.1e}")
        assert error <= tolerance * np.abs(case[key]).max(), key


def assert_same_gradients(model, case, prefix, rules, tolerance):
    ours = {name: p.grad.norm().item() for name, p in model.named_parameters() if p.requires_grad}
    theirs = {}
    for key in (key.removeprefix(prefix) for key in case if key.startswith(prefix)):
        name = key.removeprefix("module.")
        rule = next(rule for rule in rules if re.match(rule[0], name))
        theirs[re.sub(*rule, name, count=1)] = case[prefix + key].item()
    print(f"gradients: {max(abs(ours[key] / theirs[key] - 1) for key in theirs):.1e}")
    assert ours == pytest.approx(theirs, rel=tolerance)


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.Dropout2d):
            module.eval()


@each_device
@each_case
@torch.no_grad()
def test_pfenet_outputs(shots, folder, device):
    case, model, batch = load_case("pfenet", shots, folder, device)
    without_dropout(model.meta_decoder.train())  # for the auxiliary logits
    supports = list(map(model.encode_support, batch["support_images"], batch["support_labels"]))
    outputs = model.compare(supports, model.encode_query(batch["query_images"][:, 0]))
    ours = dict(
        prior=outputs["prior"],
        prototype=torch.stack([support["prototype"].mean(0) for support in supports]),
        aux_logits_60=outputs["aux_logits_0"],
        aux_logits_8=outputs["aux_logits_3"],
        final_logits=outputs["logits"],
    )
    assert_matches(ours, case, 5e-5)


@each_device
@each_case
@pytest.mark.parametrize("batch_statistics", [True, False])
def test_pfenet_training_step(batch_statistics, shots, folder, device):
    case, model, batch = load_case("pfenet", shots, folder, device)
    model.batch_statistics, prefix = batch_statistics, "" if batch_statistics else "frozen_bn/"
    without_dropout(model.train())
    before = model.backbone.layer4[0].bn1.running_mean.clone()
    losses = model(**batch, mode="loss")
    model.parse_losses(losses)[0].backward()
    ours = {f"{prefix}loss_final": losses["loss_meta"], f"{prefix}loss_aux": losses["loss_aux"]}
    assert_matches({key: value.detach() for key, value in ours.items()}, case, 5e-5)
    assert_same_gradients(model, case, f"{prefix}grad_norm/", PFENET, 2e-4)
    assert model.backbone.layer4[0].bn1.running_mean.equal(before) != batch_statistics


@each_device
@each_case
@torch.no_grad()
def test_hsnet_outputs(shots, folder, device):
    case, model, batch = load_case("hsnet", shots, folder, device)
    seen = {"correlation": [], "squeezed": [], "encoded": []}

    def keep_means(module, inputs, output):
        seen["correlation"].append(inputs[0].double().mean((0, 1, 2, 3, 4)))
        seen["squeezed"].append(output.double().mean((0, 1, 2, 3, 4)))

    for squeeze in model.squeeze:
        squeeze.register_forward_hook(keep_means)
    model.decoder.register_forward_pre_hook(lambda _, x: seen["encoded"].append(x[0][0, :2]))
    supports = map(model.encode_support, batch["support_images"], batch["support_labels"])
    queries = map(model.encode_query, batch["query_images"])
    outputs = [model.compare([s], query) for s, query in zip(supports, queries, strict=True)]
    seen["final_logits"] = [each["shot_logits"] for each in outputs]
    assert_matches({key: torch.cat(parts) for key, parts in seen.items()}, case, 2e-5)
    masks = torch.cat([each["logits"].argmax(1) for each in outputs]).cpu().numpy()
    assert np.count_nonzero(masks != case["mask"]) <= 2


@each_device
@each_case
def test_hsnet_training_step(shots, folder, device):
    case, model, batch = load_case("hsnet", shots, folder, device)
    batch = {key: value[:, :1] for key, value in batch.items()}
    labels = IgnoredAsBackground()({"gt_seg_map": case["query_masks"][:, None]})["gt_seg_map"]
    batch["query_labels"] = torch.tensor(labels, device=device)
    loss = model.train()(**batch, mode="loss")["loss_meta"]
    loss.backward()
    assert_matches({"loss": loss.detach()}, case, 1e-5)
    # Among the larger case's 12 million ReLU inputs, some are within rounding of zero.
    assert_same_gradients(model, case, "grad_norm/", HSNET, {1: 2e-3, 5: 5e-5}[shots])


@pytest.mark.parametrize("method, variant", [("pfenet", "cropped"), ("hsnet", "original_size")])
def test_real_episodes(method, variant, folder, tmp_path, monkeypatch):
    """The masks by the authors' protocol, and the same logits restored by ours."""
    stored, root = reference(method, "voc_episodes.json"), real_data("VOCdevkit/VOC2012")
    episodes, samples, record = json.loads(stored.read_text()), {}, EpisodeIoU.record

    def keeping_samples(self, sample):
        samples[sample["index"]] = sample
        return record(self, sample)

    monkeypatch.setattr(EpisodeIoU, "record", keeping_samples)
    options = dict(data_root=root, episode_file=stored)
    results = score(CONFIGS[method], folder / f"{method}.pth", tmp_path, **options)
    for index, episode in enumerate(episodes):
        sample = samples[index]
        background, foreground = sample["predictions"][0]["outputs"][1]["logits"]
        sizes = {key: sample["queries"][0][key] for key in ("img_shape", "pad_shape")}
        sizes["ori_shape"] = Image.open(root / f"JPEGImages/{episode['query']}.jpg").size[::-1]
        restored = restore(foreground - background, sizes).cpu().numpy() > 0
        for name, mask in ((index, predicted_mask(sample)), (f"{index}_{variant}", restored)):
            theirs = np.asarray(Image.open(reference(method, "masks", f"{name}.png"))) > 0
            print(f"{name}: {np.count_nonzero(mask != theirs)} of {mask.size} pixels differ")
            assert np.mean(mask == theirs) >= 0.995
    expected = np.mean([100 * episode["intersection"] / episode["union"] for episode in episodes])
    assert results["mIoU"] == pytest.approx(expected, abs=0.02)


def test_hsnets_queries_are_its_authors_pairs():
    ours, theirs = set(), set()
    for fold in range(4):
        dataset = dataset_of(CONFIGS["hsnet"], data_root=real_data("VOCdevkit/VOC2012"), fold=fold)
        listed = real_data(f"lists/hsnet/pascal/val/fold{fold}.txt").read_text().split()
        theirs |= {pair for pair in listed if pair.partition("__")[0] in dataset.areas}
        queries = (episode.queries[0] for episode in dataset.test_episodes())
        ours |= {f"{image}__{class_id:02}" for class_id, image in queries}
    # Of 470 pairs in the sample, 3 are missed and 4 added. `min_pixels=1` alone would add 72.
    assert len(ours ^ theirs) <= 0.02 * len(theirs)


def test_wrong_files_are_refused(folder, tmp_path, capsys):
    source, out = folder / "hsnet_released.pth", tmp_path / "out.pth"
    assert command("convert", "pfenet", source, out, "--fold", 0) != 0
    assert "is not PFENet on ResNet-50: it has the key backbone." in last_error(capsys)
    torch.save({"module.backbone.conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "part.pth")
    assert command("convert", "hsnet", tmp_path / "part.pth", out, "--fold", 0) != 0
    assert "is not HSNet on ResNet-50: it lacks" in last_error(capsys)
    assert not out.exists()
    assert command("convert", "hsnet", source, tmp_path / "part.pth", "--fold", 0) != 0
    assert "would overwrite" in last_error(capsys)


def test_a_checkpoint_serves_only_its_dataset(folder, tmp_path, capsys):
    source, out = folder / "hsnet_released.pth", tmp_path / "coco.pth"
    assert command("convert", "hsnet", source, out, "--fold", 1, "--dataset", "coco-20i") == 0
    assert "hsnet_r50-released_coco-20i" in capsys.readouterr().out
    options = dict(data_root=real_data("VOCdevkit/VOC2012"), fold=1)
    assert command("test", CONFIGS["hsnet"], out, "--work-dir", tmp_path, **options) != 0
    assert "is for COCO-20i fold 1" in last_error(capsys)
