"""MAML's gradient, and its promises as a few-shot model."""

import pytest
import torch
import torch.nn.functional as F

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import MODELS

LABELS = torch.tensor([0, 1, 2, 0, 1, 2])


def small_maml(**options):
    torch.manual_seed(0)
    config = dict(
        type="MAML",
        backbone=dict(type="Conv4", in_channels=1, channels=4, paddings=(1, 1), pool_blocks=(1,)),
        head=dict(type="MAMLHead", in_channels=4 * 3 * 3),
        num_ways=4,
        inner_rate=0.2,
        train_steps=3,
        test_steps=2,
    )
    return MODELS.build(config | options).double()


def images(*shape):
    return torch.randn(*shape, 1, 6, 6, dtype=torch.double)


def gradient_errors(model):
    """For each tensor of weights, how far its gradient along a random direction is from the
    central difference of the loss."""
    batch = dict(support_images=images(1, 6), query_images=images(1, 6))
    batch |= dict(support_labels=LABELS[None], query_labels=LABELS[None])
    batch["class_indices"] = torch.arange(3)[None]
    model.loss(**batch)["loss_cls"].backward()
    errors, step = [], 1e-6
    with torch.no_grad():
        for weight in model.parameters():
            start, direction = weight.clone(), torch.randn_like(weight)
            losses = []
            for sign in (1, -1):
                weight.copy_(start + sign * step * direction)
                losses.append(model.loss(**batch)["loss_cls"])
            weight.copy_(start)
            slope = (losses[0] - losses[1]) / (2 * step)
            errors.append(abs(slope - (weight.grad * direction).sum()).item())
    return errors


def test_the_gradient_through_the_inner_steps_agrees_with_finite_differences():
    error = max(gradient_errors(small_maml()))
    print(f"largest error: {error:.1e}")
    assert error < 1e-7


def test_the_first_order_gradient_does_not():
    assert max(gradient_errors(small_maml(first_order=True))) > 1e-2


def test_the_support_is_what_plain_sgd_makes_of_the_weights():
    model, copy, examples = small_maml(num_ways=3).eval(), small_maml(num_ways=3), images(6)
    with torch.no_grad():
        support = model.encode_support(examples, LABELS)
    optimizer = torch.optim.SGD(copy.parameters(), lr=0.2)
    for _ in range(2):
        optimizer.zero_grad()
        F.cross_entropy(copy.head(copy.backbone(examples)[-1]), LABELS).backward()
        optimizer.step()
    for name, weight in copy.named_parameters():
        torch.testing.assert_close(support[name], weight.detach())
    # With the examples' statistics, the examples get the logits that they have as one batch.
    logits = model.match(support, model.encode_query(examples))
    torch.testing.assert_close(logits, copy.head(copy.backbone(examples)[-1]).detach())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_neither_the_examples_order_nor_the_other_queries_matter(mode):
    model, examples, queries = small_maml().eval(), images(6), images(4)
    expected = model.match(model.encode_support(examples, LABELS), model.encode_query(queries))
    with mode():
        support = model.encode_support(examples.flip(0), LABELS.flip(0))
        alone = [model.match(support, model.encode_query(each)) for each in queries.split(1)]
    assert expected.shape == (4, 3)
    torch.testing.assert_close(torch.cat(alone), expected.detach())


def test_transductive_queries_have_their_own_statistics():
    model, queries = small_maml(transductive=True).eval(), images(4)
    support = model.encode_support(images(6), LABELS)
    logits = [model.match(support, model.encode_query(gain * queries)) for gain in (1, 3)]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=0)


def test_more_classes_than_outputs_are_refused():
    with pytest.raises(FewShotError, match="train one with num_ways=6"):
        small_maml().encode_support(images(6), torch.arange(6))
