"""What each row is compared with: EasyFSL, stock mmseg and timm, and a plain BAM.

The plain BAM is what the equations give with stock parts: mmseg's `ResNetV1c` and `PSPHead` as
they come, a prior over all pairs of cells, and every image encoded anew in every episode. Its
decoder and ensemble are this package's. Its loading is mmseg's transforms, one after another.
"""

import csv
import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import timm
import torch
import torch.nn.functional as F
from common import BATCH, DEVICE, FOLD_EPISODES, seconds
from mmcv.transforms import Compose, Pad, RandomResize
from mmseg.datasets import transforms
from mmseg.models import ResNetV1c
from mmseg.models.decode_heads import PSPHead
from ours import BAM, parts, training_step
from PIL import Image
from torch import nn

from mmfewshot_ext.models.heads import MetaDecoder, SEMEnsemble
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.resize import resize

RESNET = dict(depth=50, stem_channels=128, strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))
PSP = dict(in_channels=2048, channels=512, num_classes=16, norm_cfg=dict(type="BN"))


class PlainBAM(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = ResNetV1c(**RESNET).requires_grad_(False)
        self.base = PSPHead(**PSP, align_corners=True).requires_grad_(False)
        self.decoder, self.ensemble = MetaDecoder(1536), SEMEnsemble(512)

    def low_and_mid(self, images):
        net = self.backbone
        low = net.layer2(net.layer1(net.maxpool(net.stem(images))))
        return low, net.layer3(low)

    def forward(self, query, supports, masks):
        low, mid = self.low_and_mid(query)
        top = self.backbone.layer4(mid)
        cells, gram, shots = F.normalize(top.flatten(2)), self.ensemble.gram(low), []
        for image, mask in zip(supports.unbind(1), masks.unbind(1), strict=True):
            shot_low, shot_mid = self.low_and_mid(image)
            mask = resize(mask[:, None], mid.shape[2:])
            masked = F.normalize((self.backbone.layer4(shot_mid * mask) * mask).flatten(2))
            prior = (masked.mT @ cells).amax(1).view_as(mask)
            features = self.decoder.reduce_support(torch.cat([shot_mid, shot_low], 1))
            shots.append((masked_average(features, mask), prior, self.ensemble.gram(shot_low)))
        prototypes, priors, grams = (torch.stack(each, 1) for each in zip(*shots, strict=True))
        psi = self.ensemble.psi(gram, grams)
        features = self.decoder.reduce_query(torch.cat([mid, low], 1))
        meta = self.decoder(features, prototypes, self.ensemble.shot_weights(psi), priors.mean(1))
        final = self.ensemble(meta, self.base([top]).softmax(1)[:, 1:].sum(1), psi.mean(1))
        return resize(final, query.shape[2:]), resize(meta, query.shape[2:])


def inputs(batch, shots):
    masks = (torch.rand(batch, shots, 473, 473) > 0.8).float()
    tensors = torch.randn(batch, 3, 473, 473), torch.randn(batch, shots, 3, 473, 473), masks
    return [tensor.to(DEVICE) for tensor in tensors]


@torch.no_grad()
def episode(data, shots=1):
    model, batch = PlainBAM().to(DEVICE).eval(), inputs(1, shots)
    return seconds(lambda: model(*batch), repeats=3 if shots == 1 else 1)


further_query = episode


def fold_test_1shot(data):
    return FOLD_EPISODES * episode(data)


def fold_test_5shot(data):
    return FOLD_EPISODES * episode(data, 5)


def stage_2_step(data):
    model, batch = PlainBAM().to(DEVICE).eval(), inputs(BATCH, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step():
        optimizer.zero_grad()
        sum(F.cross_entropy(logits, batch[2][:, 0].long()) for logits in model(*batch)).backward()
        optimizer.step()

    return seconds(step, repeats=2)


dbam_step = stage_2_step  # DBAM is held to the time of plain BAM


def stage_1_step(data):
    backbone = dict(RESNET, type="ResNetV1c", _delete_=True)
    head = dict(PSP, type="PSPHead", align_corners=True, _delete_=True)
    stock = {"model.backbone": backbone, "model.decode_head": head}
    return training_step("pspnet_r50-released_pascal-5i", data, **stock)


def loading(data):
    reader = parts(BAM, data.voc, "train")[2].reader
    images = itertools.cycle(reader.image_ids("train"))
    pipeline = Compose(
        [
            RandomResize((500, 500), ratio_range=(0.9, 1.1), keep_ratio=True),
            transforms.RandomRotate(0.5, 10),
            transforms.RandomFlip(prob=0.5),
            transforms.RandomCrop((473, 473)),
            Pad(size=(473, 473)),
        ]
    )

    def load():
        image, labels = reader.read(next(images))
        return pipeline(dict(img=np.float32(image), gt_seg_map=labels, seg_fields=["gt_seg_map"]))

    return seconds(lambda: [len(load()) for _ in range(200)]) / 100


loading_first_epoch = loading


def _easyfsl(data, split, episodes):
    from easyfsl.methods import RelationNetworks
    from easyfsl.samplers import TaskSampler
    from torchvision.transforms import Normalize, ToTensor

    rows = list(csv.DictReader((data.mini / f"{split}.csv").read_text().splitlines()))
    names = sorted({row["label"] for row in rows})
    to_tensor = Compose([ToTensor(), Normalize([0.5] * 3, [0.25] * 3)])

    class Images(torch.utils.data.Dataset):
        def get_labels(self):
            return [names.index(row["label"]) for row in rows]

        def __getitem__(self, index):
            image = Image.open(data.mini / "images" / rows[index]["filename"]).convert("RGB")
            return to_tensor(image), names.index(rows[index]["label"])

    def block(before, padding, pool):
        layers = nn.Conv2d(before, 64, 3, padding=padding), nn.BatchNorm2d(64), nn.ReLU()
        return [*layers, nn.MaxPool2d(2)] if pool else list(layers)

    encoder = nn.Sequential(*block(3, 0, 1), *block(64, 0, 1), *block(64, 1, 0), *block(64, 1, 0))
    tail = nn.Flatten(), nn.Linear(576, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid()
    head = nn.Sequential(*block(128, 0, 1), *block(64, 0, 1), *tail)
    # EasyFSL passes an argument that PyTorch's Sampler no longer takes.
    with mock.patch.object(torch.utils.data.Sampler, "__init__", return_value=None):
        sampler = TaskSampler(Images(), n_way=5, n_shot=1, n_query=15, n_tasks=episodes)
    loader = torch.utils.data.DataLoader(
        Images(), batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn, num_workers=2
    )
    model = RelationNetworks(encoder, feature_dimension=64, relation_module=head).to(DEVICE)
    return model, ([tensor.to(DEVICE) for tensor in episode[:4]] for episode in loader)


def relation_training(data):
    model, episodes = _easyfsl(data, "train", 110)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        supports, support_labels, queries, labels = next(episodes)
        optimizer.zero_grad()
        model.process_support_set(supports, support_labels)
        F.mse_loss(model(queries), F.one_hot(labels).float()).backward()
        optimizer.step()

    return seconds(step, repeats=10)


@torch.no_grad()
def classification_test(data):
    model, episodes = _easyfsl(data, "test", 210)
    model.eval()

    def predict():
        supports, support_labels, queries, _ = next(episodes)
        model.process_support_set(supports, support_labels)
        return model(queries).argmax(1)

    return 600 * seconds(predict, repeats=20)


@torch.no_grad()
def default_query(data):
    """The bare forward pass of timm's DINOv2-S at 448."""
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", img_size=448).to(DEVICE).eval()
    image = torch.randn(1, 3, 448, 448, device=DEVICE)
    return seconds(lambda: model.forward_features(image), repeats=8)


BARE_SCRIPT = """
import sys, numpy, timm, torch
from PIL import Image
name = "vit_small_patch14_dinov2.lvd142m"
model = timm.create_model(name, pretrained=True, img_size=448).eval()
with torch.no_grad():
    for path in sys.argv[1:]:
        pixels = numpy.array(Image.open(path).resize((448, 448)))
        model.forward_features(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
"""


def one_query_command(data):
    """A bare script that loads DINOv2-S and runs it on the same two images."""
    line = [sys.executable, "-c", BARE_SCRIPT, *sorted((data.voc / "JPEGImages").iterdir())[:2]]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))
