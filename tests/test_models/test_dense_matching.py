"""The training-free segmentor, on a tiny random ViT: its features still tell colours apart."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from mmengine import Config

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.exemplars import summarise
from mmfewshot_ext.registry import MODELS

CONFIG = Path(__file__).parents[2] / "configs/_base_/models/dinov2-s_seg.py"
SIZE = 168
RED, GREEN, BLUE = (2.0, -1.0, -1.0), (-1.0, 2.0, -1.0), (-1.0, -1.0, 2.0)
PINK = (2.0, -1.0, 0.5)


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def model():
    config = Config.fromfile(CONFIG).model
    config.backbone.update(img_size=SIZE, pretrained=False, embed_dim=48, depth=1, num_heads=2)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return MODELS.build(config).eval()


def scene(*squares, ground=BLUE):
    """A noisy image of (colour, top, left, side) squares, and the mask of the first."""
    image = torch.tensor(ground)[:, None, None].repeat(1, SIZE, SIZE)
    mask = torch.zeros(SIZE, SIZE, dtype=torch.uint8)
    for index, (colour, top, left, side) in enumerate(squares):
        image[:, top : top + side, left : left + side] = torch.tensor(colour)[:, None, None]
        mask[top : top + side, left : left + side] = index == 0
    generator = torch.Generator().manual_seed(int(mask.nonzero().sum()))
    return image + 0.2 * torch.randn(image.shape, generator=generator), mask


def encode(model, *shots):
    return model.encode_support(*(torch.stack(part) for part in zip(*shots, strict=True)))


def run(model, support, image):
    """The margin at the image's size, and the confidence."""
    outputs = model.compare([support], model.encode_query(image[None]))
    logits = F.interpolate(outputs["logits"], image.shape[1:], mode="bilinear")[0]
    return logits[1] - logits[0], outputs["confidence"].item()


def iou(margin, mask):
    return ((margin > 0) & (mask == 1)).sum() / ((margin > 0) | (mask == 1)).sum()


SHOT = scene((RED, 14, 14, 70), (GREEN, 98, 98, 56))
QUERY, TRUTH = scene((RED, 75, 88, 66), (GREEN, 10, 10, 50))


def test_finds_the_class_with_edges_finer_than_patches(model):
    margin, confidence = run(model, encode(model, SHOT), QUERY)
    assert iou(margin, TRUTH) > 0.9
    assert model.threshold < confidence <= 1


@pytest.mark.parametrize("squares", [[], [(GREEN, 40, 40, 70)]])
def test_an_image_without_the_class_is_empty(model, squares):
    margin, confidence = run(model, encode(model, SHOT), scene(*squares)[0])
    assert margin.max() < 0
    assert 0 <= confidence < model.threshold


def test_fifty_shots_in_any_order_take_the_room_of_one(model):
    shots = [scene((RED, 2 * i, 98 - i, 40 + i % 25)) for i in range(50)]
    one, many = encode(model, SHOT), encode(model, *shots)
    assert {k: v.shape for k, v in many.items()} == {k: v.shape for k, v in one.items()}
    torch.testing.assert_close(encode(model, *shots[::-1]), many)
    image, truth = scene((RED, 75, 88, 66))
    assert iou(run(model, many, image)[0], truth) > 0.85


def test_a_negative_shot_rules_out_a_look_alike(model):
    look_alike, region = scene((PINK, 56, 56, 70))
    assert iou(run(model, encode(model, SHOT), look_alike)[0], region) > 0.5
    support = encode(model, SHOT, (scene((PINK, 14, 84, 70))[0], torch.zeros_like(region)))
    assert run(model, support, look_alike)[1] < model.threshold
    assert iou(run(model, support, QUERY)[0], TRUTH) > 0.85


def test_only_negative_shots_are_refused(model):
    with pytest.raises(FewShotError, match="pixel of the class"):
        encode(model, scene())


def test_three_pixels_are_enough(model):
    image, mask = scene((RED, 28, 28, 14))
    mask.zero_()[34, 33:36] = 1
    query, truth = scene((RED, 112, 70, 14))
    margin, confidence = run(model, encode(model, (image, mask)), query)
    assert margin.isfinite().all()
    assert iou(margin, truth) > 0.5
    assert confidence > model.threshold


def test_a_mask_may_cover_the_whole_image(model):
    image, mask = scene((RED, 0, 0, SIZE))
    support = encode(model, (image, mask))
    assert run(model, support, image.flip(2))[0].min() > 0
    assert iou(run(model, support, QUERY)[0], TRUTH) > 0.85


def test_a_box_finds_the_object_inside_it(model):
    image, box = SHOT[0], torch.zeros_like(SHOT[1])
    box[7:91, 7:91] = 1
    assert iou(run(model, encode(model, (image, box)), QUERY)[0], TRUTH) > 0.7


def test_ignored_pixels_are_on_neither_side(model):
    image, mask = scene((RED, 14, 14, 42), (RED, 84, 84, 84))
    mask[84:, 84:] = 255
    other = image.clone()
    other[:, 84:, 84:] = torch.tensor(GREEN)[:, None, None]
    first, second = (encode(model, (x, mask)) for x in (image, other))
    torch.testing.assert_close(first["slope"], second["slope"], atol=1e-3, rtol=0)


def test_classes_share_one_pass_and_compete_by_margin(model):
    image, red = SHOT
    green = scene((GREEN, 98, 98, 56))[1]
    batches = []
    with model.backbone.register_forward_hook(lambda _, args, __: batches.append(len(args[0]))):
        shots = model.encode_shots(image[None], torch.stack([red, green]))
    assert batches == [1]
    red, green = (run(model, model.merge_shots([shot]), QUERY)[0] for shot in shots)
    assert iou(torch.minimum(red, red - green), TRUTH) > 0.85
    assert iou(torch.minimum(green, green - red), scene((GREEN, 10, 10, 50))[1]) > 0.8


def test_a_batch_equals_its_queries_one_by_one(model):
    supports = [encode(model, SHOT), encode(model, scene((GREEN, 20, 20, 60)))]
    images = torch.stack([QUERY, SHOT[0]])[..., :140]
    for given in (supports, supports[:1]):
        together = model.compare(given, model.encode_query(images))
        assert together["logits"].shape == (2, 2, 48, 40)
        for i, image in enumerate(images):
            alone = model.compare([given[i % len(given)]], model.encode_query(image[None]))
            row = {key: value[i : i + 1] for key, value in together.items()}
            torch.testing.assert_close(row, alone, atol=1e-3, rtol=0)


def test_position_basis_holds_the_smooth_part_of_the_embedding(model):
    backbone = MODELS.build(
        dict(type="TimmViT", model_name=model.backbone.model_name, img_size=SIZE, depth=1)
    )
    direction = F.normalize(torch.arange(384.0), dim=0)
    backbone.net.pos_embed[0, 1:] += torch.linspace(-5, 5, 144)[:, None] * direction
    basis = backbone.position_basis(4)
    torch.testing.assert_close(basis @ basis.T, torch.eye(4), atol=1e-5, rtol=0)
    assert (basis[0] @ direction).abs() > 0.99


@pytest.mark.parametrize("count", [4, 64])
def test_exemplars_keep_the_weight_and_skip_weightless_points(count):
    points = torch.eye(3).repeat_interleave(10, 0)
    weights = torch.tensor([0.03, 0.0, 0.07]).repeat_interleave(10)
    centres, shares = summarise(points, weights, count)
    assert centres.shape == (count, 3)
    torch.testing.assert_close(shares @ centres, torch.tensor([0.3, 0.0, 0.7]))


def test_exports_to_onnx(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")

    class Segment(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, images, support):
            outputs = self.model.compare([support], self.model.encode_query(images))
            return outputs["logits"], outputs["confidence"]

    support, path = encode(model, SHOT), tmp_path / "model.onnx"
    images = torch.stack([QUERY, SHOT[0], scene()[0]])
    torch.onnx.export(
        Segment().eval(),
        (images[:2],),
        path,
        kwargs={"support": support},
        input_names=["images", *support],
        dynamic_shapes={"images": {0: "queries"}, "support": dict.fromkeys(support)},
        dynamo=True,
    )
    support = encode(model, SHOT, (QUERY, TRUTH))
    inputs = {key: value.numpy() for key, value in {"images": images, **support}.items()}
    outputs = onnxruntime.InferenceSession(path).run(None, inputs)
    for actual, expected in zip(outputs, Segment()(images, support), strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), expected, atol=2e-3, rtol=0)
