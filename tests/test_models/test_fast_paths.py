"""What speeds up a frozen network leaves its results as they are."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from mmfewshot_ext.models.backbones import TimmResNet
from mmfewshot_ext.models.fast.winograd import WinogradConv2d, gains_from_winograd
from mmfewshot_ext.models.layers.conv_block import ConvBlock
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps


@settings(max_examples=10)
@given(
    st.integers(1, 2),
    st.integers(25, 33),
    st.integers(25, 33),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_winograd_equals_the_plain_convolution(count, height, width, dilation, bias):
    torch.manual_seed(0)
    conv = nn.Conv2d(256, 272, 3, 1, dilation, dilation, bias=bias).requires_grad_(False)
    assert gains_from_winograd(conv)
    maps = torch.randn(count, 256, height, width).relu()
    expected, found = conv(maps), WinogradConv2d(conv)(maps)
    assert 0 < (found - expected).abs().max() < 2e-5 * expected.abs().max()


def test_a_coarse_map_is_every_second_cell_of_the_whole_one():
    torch.manual_seed(0)
    backbone = TimmResNet(
        "resnet26", channels=(4, 4, 4, 4), frozen=True, zero_init_last=False
    ).eval()
    images = torch.randn(1, 3, 393, 385)
    expected = FeatureMaps(backbone, images)[-1][..., ::2, ::2]
    torch.testing.assert_close(FeatureMaps(backbone, images).coarse(2)[-1], expected)
    assert FeatureMaps(backbone, images[..., :97, :97]).coarse(2)[-1].shape[2:] == (13, 13)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("pairs", "padding", "pool"), [(False, 0, True), (False, 1, False), (True, 1, True)]
)
def test_a_conv_block_equals_its_plain_layers(pairs, padding, pool, training):
    torch.manual_seed(0)
    block = ConvBlock(6 if pairs else 3, 32, padding, pool).double().train(training)
    for tensor in (block.norm.weight, block.norm.bias, block.norm.running_mean):
        tensor.data.normal_()
    twin = copy.deepcopy(block)
    plain = nn.Sequential(twin.conv, twin.norm, nn.ReLU(), nn.MaxPool2d(1 + pool))
    classes, queries = (torch.randn(n, 3, 9, 8).double().add(2).requires_grad_() for n in (2, 5))
    joined = torch.cat(torch.broadcast_tensors(classes[None], queries[:, None]), 2).flatten(0, 1)
    if pairs:
        found = block.forward_pairs(*map(block.convolve_half, (classes, queries), (0, 1)))
    else:
        found = block(queries)
    expected = plain(joined if pairs else queries)
    gradients = [
        torch.autograd.grad(output.square().sum(), [queries, *module.parameters()])
        for output, module in ((found, block), (expected, twin))
    ]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))
    torch.testing.assert_close(block.state_dict(), twin.state_dict())
