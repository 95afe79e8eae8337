"""Prints how far stage 1's gradients on several processes are from one process's, with SyncBN.

SyncBN's kernels exist only for CUDA, so they are written out here. Its exchanges between the
processes, and everything of ours, are the real ones. This patches torch, so it runs apart.
"""

import json
import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from mmengine.model import convert_sync_batchnorm
from support import dataset_of, model_of
from torch.nn.modules._functions import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel

from mmfewshot_ext.engine.loops.train_loop import StepBatches
from mmfewshot_ext.engine.parallel import LossShare

AXES, BATCH = (0, 2, 3), 12


def by_channel(values):
    return values[None, :, None, None]


def local_statistics(x, eps):
    return x.mean(AXES), (x.var(AXES, unbiased=False) + eps).rsqrt()


def joint_statistics(x, means, scales, running_mean, running_var, momentum, eps, counts):
    shares = (counts / counts.sum())[:, None]
    mean = (means * shares).sum(0)
    variance = ((scales**-2 - eps + (means - mean) ** 2) * shares).sum(0)
    return mean, (variance + eps).rsqrt()


def normalise(x, weight, bias, mean, scale, eps):
    return (x - by_channel(mean)) * by_channel(scale * weight) + by_channel(bias)


def gradient_sums(gradient, x, mean, scale, *unused):
    plain, centred = gradient.sum(AXES), (gradient * (x - by_channel(mean))).sum(AXES)
    return plain, centred, centred * scale, plain


def input_gradient(gradient, x, mean, scale, weight, plain, centred, counts):
    slope = (x - by_channel(mean)) * by_channel(scale**2 * centred / counts.sum())
    return (gradient - by_channel(plain / counts.sum()) - slope) * by_channel(scale * weight)


def forward(norm, x):
    state = norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps, norm.momentum
    return SyncBatchNorm.apply(x, *state, dist.group.WORLD, dist.get_world_size())


torch.batch_norm_stats = local_statistics
torch.batch_norm_gather_stats_with_counts = joint_statistics
torch.batch_norm_elemt = normalise
torch.batch_norm_backward_reduce = gradient_sums
torch.batch_norm_backward_elemt = input_gradient
torch.nn.SyncBatchNorm.forward = forward
DistributedDataParallel._passing_sync_batchnorm_handle = lambda *unused: None

options = {"reader.num_images": 24, "reader.size": 41, "model.decode_head.dropout_ratio": 0}
options["train_dataloader.dataset.pipeline.0.size"] = 49  # so images have pixels to ignore
options["train_dataloader.dataset.pipeline.0.scale"] = (0.6, 1.2)
dataset = dataset_of("pspnet_shapes", "train", **options)
torch.manual_seed(0)
model = model_of("pspnet_shapes", options)
model.init_weights()
model.double().train()
torch.set_default_dtype(torch.double)


def gradients(runnable, keys, share=None):
    batch = dataset.collate([dataset[key] for key in keys])
    if share:
        share.set_count(dataset.count_targets(batch))
    batch = model.data_preprocessor(batch, True)
    losses = runnable(batch["inputs"].double(), batch["data_samples"], mode="loss")
    model.zero_grad()
    model.parse_losses(losses)[0].backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def one_of_several(rank, world_size, store, errors):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world_size)
    wrapped = DistributedDataParallel(convert_sync_batchnorm(model), broadcast_buffers=False)
    batches = StepBatches(2, BATCH, rank, world_size)
    batches.steps = range(1)
    found = gradients(wrapped, next(iter(batches)), LossShare(model))
    errors[rank] = ((found - expected).norm() / expected.norm()).item()
    dist.barrier()
    os._exit(0)


expected = gradients(model, [(0, index) for index in range(BATCH)])
fork, results = multiprocessing.get_context("fork"), {}
for world_size in map(int, sys.argv[1:]):
    errors = fork.Array("d", [1.0] * world_size)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [(rank, world_size, f"{folder}/store", errors) for rank in range(world_size)]
        processes = [fork.Process(target=one_of_several, args=each) for each in arguments]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    results[world_size] = max(errors)
print(json.dumps(results))
