"""Count our multiply-adds in the rows of run.py. Over the machine's rate, they give its limit.

python benchmarks/arithmetic.py --voc data/VOCdevkit/VOC2012 --mini data/mini-imagenet
"""

import argparse
from pathlib import Path

import torch
from common import BATCH, FOLD_EPISODES, FOLD_IMAGES
from mmengine.optim import build_optim_wrapper
from ours import BAM, DBAM_OPTIONS, RELATION, parts
from ours_baselines import HSNET, PFENET, PFENET_AUTHORS, PFENET_OPTIONS

from mmfewshot_ext.apis.profile import count_multiply_adds
from mmfewshot_ext.models.base import Entry


def counted(work):
    """The result of a call, and the billions of multiply-adds that it makes."""
    result, count = count_multiply_adds(work)
    return result, count / 1e9


def step(name, root, batch=BATCH, **options):
    cfg, model, dataset = parts(name, root, "train", **options)
    optimizer = build_optim_wrapper(model.train(), cfg.optim_wrapper)
    episodes = dataset.collate([dataset[0, index] for index in range(batch)])
    return counted(lambda: model.train_step(episodes, optimizer))[1]


@torch.no_grad()
def episode_parts(name, root):
    """What a first episode takes to encode its supports, to encode its queries, and to compare."""
    _, model, dataset = parts(name, root, "test")
    model.eval()
    episode = dataset.episode(0, 0)

    def encode(items, as_support):
        loaded = [dataset.load(item, as_support) for item in items]
        return list(map(Entry, loaded, model.encode_loaded(loaded, as_support)))

    supports, support_cost = counted(lambda: encode(episode.supports, True))
    queries, query_cost = counted(lambda: encode(episode.queries, False))
    comparing = counted(lambda: model.predict_episode(episode, supports, queries))[1]
    return support_cost, query_cost, comparing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--mini", type=Path, required=True)
    args = parser.parse_args()
    rows = {}
    for name, episodes in (BAM, FOLD_EPISODES), (PFENET, FOLD_EPISODES), (HSNET, 1000):
        support, query, comparing = episode_parts(name, args.voc)
        rows[f"{name}: an episode"] = support + query + comparing
        rows[f"{name}: a further query"] = query + comparing
        rows[f"{name}: a fold"] = FOLD_IMAGES * (support + query) + episodes * comparing
    support, query, comparing = episode_parts(RELATION, args.mini)
    rows["600 episodes over 12,000 images"] = 12000 / 80 * (support + query) + 600 * comparing
    rows["Relation Network's step"] = step(RELATION, args.mini, batch=1)
    rows["BAM's step"] = step(BAM, args.voc)
    rows["DBAM's step"] = step(BAM, args.voc, **DBAM_OPTIONS)
    rows["PFENet's step"] = step(PFENET_AUTHORS, args.voc, **PFENET_OPTIONS)
    rows["HSNet's step"] = step(HSNET, args.voc)
    for name, gmac in rows.items():
        print(f"{name}: {gmac:.0f} GMAC")


if __name__ == "__main__":
    main()
