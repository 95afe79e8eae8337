"""Against outputs of the BAM authors' code (chunbolang/BAM at c0f935c) on seeded weights."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from support import DATA, command, model_of, real_data, reference, score, write_released

from mmfewshot_ext.apis.convert import META_LEARNER
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.checkpoints.stage_1 import Stage1Weights
from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.evaluation import EpisodeIoU, predicted_mask

CONFIG = "bam_r50-released_pascal-5i"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def case_and_model(shots, released_bam, device):
    case = np.load(DATA / "bam" / f"case_{shots}shot.npz")
    model = model_of(CONFIG)
    load_for_inference(model, load_config(CONFIG), released_bam[shots])
    batch = {
        "support_images": case["support_images"][..., ::-1],
        "support_labels": case["support_masks"],
        "query_images": case["query_images"][:, None, ..., ::-1],
        "query_labels": case["query_masks"][:, None],
        "class_indices": case["base_channel"].reshape(-1, 1) - 1,
    }
    batch = {key: torch.from_numpy(value.copy()) for key, value in batch.items()}
    return case, model.to(device), model.data_preprocessor(batch)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shots", [1, 5])
@torch.no_grad()
def test_outputs(shots, released_bam, device):
    case, model, batch = case_and_model(shots, released_bam, device)
    model.eval()
    supports = list(map(model.encode_support, batch["support_images"], batch["support_labels"]))
    outputs = model.compare(supports, model.encode_query(batch["query_images"][:, 0]))
    prototypes = torch.stack([support["prototype"] for support in supports])
    outputs["prototype"] = (prototypes * outputs["shot_weights"][..., None]).sum(1)
    outputs["final_logits"] = outputs["logits"]
    for key in ("prior", "prototype", "psi", "base_logits", "meta_logits", "final_logits"):
        ours, theirs = outputs[key].cpu().numpy().ravel(), case[key].ravel()
        assert np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max(), key


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shots", [1, 5])
def test_losses_and_gradients(shots, released_bam, device):
    case, model, batch = case_and_model(shots, released_bam, device)
    for module in model.train().modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.Dropout2d):
            module.p = 0
    # In the 5-shot case, one input of this ReLU is within rounding of zero (about 1e-6, beside a
    # mean of 4), and it was positive in the stored run. This keeps it so on every processor.
    model.meta_decoder.classifier[1].register_forward_pre_hook(lambda _, inputs: inputs[0] + 1e-5)
    losses = model(**batch, mode="loss")
    for key in ("loss_final", "loss_meta"):
        assert losses[key].item() == pytest.approx(case[key].item(), rel=1e-4)
    model.parse_losses(losses)[0].backward()

    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for key in (key for key in case if key.startswith("grad_norm/")):
        name = key.removeprefix("grad_norm/")
        name = next(re.sub(old, new, name) for old, new in META_LEARNER if re.match(old, name))
        assert trainable.pop(name).grad.norm().item() == pytest.approx(case[key].item(), rel=1e-3)
    assert not trainable


def test_stage_1_converts_to_the_same_frozen_weights(tmp_path, released_bam):
    source, out = write_released("pspnet", tmp_path / "in.pth"), tmp_path / "out.pth"
    assert command("convert", "pspnet", source, out, "--fold", 0) == 0
    stage_1 = "pspnet_r50-released_pascal-5i"
    load_for_inference(model_of(stage_1), load_config(stage_1), out)
    model = model_of(CONFIG)
    Stage1Weights(out, model.stage_1_parts)(model)
    whole = read_checkpoint(released_bam[1]).state_dict
    frozen = {k: v for k, v in model.state_dict().items() if k.startswith(("backbone", "base_"))}
    torch.testing.assert_close(frozen, {key: whole[key] for key in frozen}, rtol=0, atol=0)


@pytest.mark.parametrize("shots", [1, 5])
def test_real_episodes(shots, released_bam, tmp_path, monkeypatch):
    episodes = json.loads(reference("bam", "voc_episodes.json").read_text())
    episodes = [episode for episode in episodes if len(episode["supports"]) == shots]
    (tmp_path / "episodes.json").write_text(json.dumps(episodes))
    masks, record = {}, EpisodeIoU.record

    def keeping_masks(self, sample):
        masks[sample["index"]] = predicted_mask(sample)
        return record(self, sample)

    monkeypatch.setattr(EpisodeIoU, "record", keeping_masks)
    options = dict(
        data_root=real_data("VOCdevkit/VOC2012"), episode_file=tmp_path / "episodes.json"
    )
    results = score(CONFIG, released_bam[shots], tmp_path, **options)
    for index, episode in enumerate(episodes):
        theirs = np.asarray(Image.open(reference("bam", episode["mask"]))) > 0
        print(f"{episode['mask']}: {np.mean(masks[index] == theirs):.4%} of pixels agree")
        assert np.mean(masks[index] == theirs) >= 0.997
    expected = np.mean([100 * episode["intersection"] / episode["union"] for episode in episodes])
    assert results["mIoU"] == pytest.approx(expected, abs=0.1)
