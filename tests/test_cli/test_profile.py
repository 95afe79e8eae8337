"""`profile`, against counts that follow from the layers' shapes."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import command, model_of

from mmfewshot_ext.apis.profile import count_multiply_adds, profile
from mmfewshot_ext.engine.config.catalog import load_config


def test_attention_is_counted_on_the_cpu():
    query, key = torch.rand(2, 3, 10, 8, requires_grad=True), torch.rand(2, 3, 20, 8)
    output, count = count_multiply_adds(lambda: F.scaled_dot_product_attention(query, key, key))
    product = 2 * 3 * 10 * 20 * 8
    assert count == 2 * product
    assert count_multiply_adds(output.sum().backward)[1] == 5 * product


def test_a_vision_transformer_s_count():
    options = {"model.backbone.depth": 1, "test_dataloader.dataset.pipeline.0.size": 56}
    options |= {"model.backbone.img_size": 56, "num_ways": 2, "num_queries": 1}
    result = profile(load_config("dinov2-s_mini-imagenet", options), "cpu", (30, 30), 1)
    tokens, width = 4 * 4 + 1, 384
    image = 16 * 3 * 14**2 * width + 12 * tokens * width**2 + 2 * tokens**2 * width
    assert result.costs["2 queries"].multiply_adds == 2 * image


def test_a_frozen_network_counts_as_its_plain_layers():
    options = {"test_dataloader.dataset.pipeline.0.size": 97}
    name = "meta-learner_r50_pascal-5i"
    result = profile(load_config(name, options), "cpu", (97, 97), 1)
    backbone = model_of(name).backbone.requires_grad_(True)
    plain = count_multiply_adds(lambda: backbone(torch.rand(1, 3, 97, 97)))[1]
    assert plain <= result.costs["A query"].multiply_adds < 1.05 * plain


@pytest.mark.parametrize("name", ["dbam", "hsnet", "pfenet", "csam", "pspnet"])
def test_the_command_needs_no_data_and_no_checkpoint(name, capsys):
    assert command("profile", f"{name}_shapes", "--repeats", 1, "--size", 97, 97) == 0
    output = capsys.readouterr().out.replace(",", "")
    parameters = list(model_of(f"{name}_shapes").parameters())
    trained = sum(each.numel() for each in parameters if each.requires_grad)
    frozen = sum(each.numel() for each in parameters) - trained
    assert re.search(rf"Total +{trained} +{frozen}\n", output)
    last = re.search(r"An (episode|image) +(\S+) +(\S+)\n", output)
    assert float(last[2]) > 0 and float(last[3]) > 0
