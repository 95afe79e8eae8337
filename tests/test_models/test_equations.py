"""Small cases worked out from the papers' equations."""

import math

import pytest
import torch
import torch.nn.functional as F
from mmseg.models.decode_heads import PSPHead

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.heads import BaseLearnerHead, PrototypicalHead, RelationHead, SEMEnsemble
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.self_attention import SEMAttention
from mmfewshot_ext.models.losses import PFOMLoss
from mmfewshot_ext.models.necks import CSAMNeck
from mmfewshot_ext.models.priors.best_match import prior_masks, support_cells, unit_cells

T = torch.tensor
close = torch.testing.assert_close


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("fusion", ["residual", "concat"])
def test_sem_attention(fusion):
    # Two positions, x = (1, 0) and (0, 1). Q = K = x and V = 3x, so d = 2, and each position
    # gives itself the weight sigmoid(1 / sqrt(2)).
    sem = SEMAttention(2, reduction=1, fusion=fusion)
    eye = torch.eye(2)
    sem.qkv.weight.data = torch.cat([eye, eye, 3 * eye])[..., None, None]
    own = sigmoid(2**-0.5)
    attended = 3 * T([[own, 1 - own], [1 - own, own]])
    if fusion == "residual":
        sem.project.weight.data = 2 * eye[..., None, None]
    expected = eye + 2 * attended if fusion == "residual" else torch.cat([eye, attended])
    close(sem(eye[None, :, None])[0, :, 0], expected)


def test_psi():
    # Orthogonal channels against equal ones: the Gram matrices differ by 1 in two places.
    ensemble = SEMEnsemble(2)
    query, support = ensemble.gram(T([[[[1.0, 0]], [[0, 2]]], [[[1, 1]], [[3, 3]]]]))
    close(ensemble.psi(query[None], support[None, None]), T([[2**0.5 / 2]]))


def test_ensemble():
    ensemble = SEMEnsemble(2)
    ensemble.g.data, ensemble.c.data = T([2.0, 0.5]), T([0.5, 3.0])
    logits = ensemble(T([0.25, 0.75]).log().view(1, 2, 1, 1), T([[[0.1]]]), T([0.4]))
    close(logits.flatten(), T([0.5 * (2 * 0.25 + 0.2) + 0.3, 2 * 0.75 + 0.2]))


@pytest.mark.parametrize("shots", [1, 2, 4, 9])
def test_shots_weigh_the_same_for_another_k(shots):
    weights = SEMEnsemble(2, num_shots=3).shot_weights(torch.rand(2, shots))
    close(weights, torch.full((2, shots), 1 / shots))


def test_prototype_has_bam_s_epsilon():
    close(masked_average(torch.ones(1, 1, 1, 2), T([[[[5e-4, 0]]]])), T([[0.5]]))


def test_prior_sees_only_cells_inside_the_mask():
    # The support's second cell equals the query's last, but lies outside the mask.
    query = unit_cells(T([[[1.0, 1, 0]], [[0, 1, 1]]]))
    cells = support_cells(T([[[2.0, 0]], [[0, 5]]]), T([[0.5, 0]]))
    prior = prior_masks(query, cells, torch.zeros(len(cells), dtype=torch.long), 1)
    close(prior, T([[[1, 2**-0.5, 0]]]))


QUERY, SUPPORT = T([[1.0, 0], [0, 2]]), T([[3.0, 0], [1, 1]])
BASE = T([[0.0, 1], [-1, 0], [0, 0]])  # the last is an empty mask's
E = math.e


@pytest.mark.parametrize(
    ("options", "per_query"),
    [
        ({}, [math.log(1 + 1 / E) - 1, math.log(E + 1) - 2**-0.5]),
        ({"temperature": 0.5}, [math.log(1 + E**-2) - 2, math.log(E**2 + 1) - 2**0.5]),
        (
            {"include_positive": True},
            [math.log(1 + 1 / E + E) - 1, math.log(E + 1 + E**2**-0.5) - 2**-0.5],
        ),
    ],
)
def test_pfom(options, per_query):
    close(PFOMLoss(**options)(QUERY, SUPPORT, BASE), T(0.01 * sum(per_query) / 2))


@pytest.mark.parametrize(
    ("query", "base", "expected"),
    [
        (QUERY * T([[1.0], [0]]), BASE, math.log(1 + 1 / E) - 1),
        (QUERY * 0, BASE, 0.0),
        (QUERY, BASE * 0, 0.0),
    ],
)
def test_pfom_drops_empty_prototypes(query, base, expected):
    query = query.clone().requires_grad_()
    loss = PFOMLoss(loss_weight=1)(query, SUPPORT, base)
    loss.backward()
    close(loss, T(expected))
    assert query.grad.isfinite().all()


@pytest.mark.parametrize(("channel", "spatial"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_csam(channel, spatial):
    # The channel means are 2.5 and 1. One hidden unit sums them; alpha = sigmoid(+-3.5).
    # The spatial weight is sigmoid(first channel - second channel).
    x = T([[[[1.0, 2], [3, 4]], [[4, 0], [0, 0]]]])
    neck = CSAMNeck(2, bool(channel), bool(spatial), reduction=2)
    weights = {
        "channel.0.weight": [[1.0, 1]],
        "channel.2.weight": [[1.0], [-1]],
        "spatial.weight": [[1.0, -1]],
    }
    for name, parameter in neck.named_parameters():
        parameter.data = T(weights[name]) if name in weights else torch.zeros_like(parameter)
    first = 4 * (1 + channel * sigmoid(3.5) + spatial * sigmoid(4))
    second = 4 * (1 + channel * sigmoid(-3.5) + spatial * sigmoid(-3))
    close(neck(x).flatten(), T([first, second]))


@pytest.mark.parametrize("num_convs", [0, 1, 2])
def test_relation_head_reads_each_concatenated_pair(num_convs):
    attention = dict(type="mmfewshot_ext.CSAMNeck")
    head = RelationHead(4, 10, 8, num_convs, attention=attention, fc_channels=(16, 8)).eval()
    classes, queries = torch.randn(3, 4, 10, 10), torch.randn(2, 4, 10, 10)
    x = torch.stack([torch.cat([c, q]) for q in queries for c in classes])
    for layer in head.blocks or [head.pool]:
        x = layer(x)
    close(head(classes, queries), head.fc(x.flatten(1)).view(2, 3))
    with pytest.raises(FewShotError, match=r"expects maps of \(4, 10, 10\), but got \(4, 9, 9\)"):
        head(classes, torch.randn(2, 4, 9, 9))


def test_prototypical_head():
    classes, query = T([[0.0, 1], [3, 0]]), T([[3.0, 4]])
    close(PrototypicalHead()(classes, query), T([[-18.0, -16]]))
    close(PrototypicalHead("cosine", scale=10)(classes, query), T([[8.0, 6]]))


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize("size", [(13, 13), (7, 10), (1, 4)])
def test_base_learner_is_pspnet(size, align_corners):
    options = dict(in_channels=6, channels=4, num_classes=3, dropout_ratio=0)
    options.update(align_corners=align_corners, norm_cfg=dict(type="BN"))
    options["loss_decode"] = dict(type="mmseg.CrossEntropyLoss")
    stock, ours = PSPHead(**options), BaseLearnerHead(**options)
    state = stock.state_dict()
    kernel = "bottleneck.conv.weight"
    state[kernel], state["pyramid_weight"] = ours.split_kernel(state[kernel], 6)
    ours.load_state_dict(state)
    x = torch.randn(4, 6, *size, requires_grad=True)
    outputs = [head([x]) for head in (stock, ours)]
    close(*outputs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(F.softplus(output).sum(), x) for output in outputs]
    close(*gradients, atol=1e-3, rtol=1e-3)
