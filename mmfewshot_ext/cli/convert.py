"""Convert the weights that the papers' authors released."""

import argparse

from .options import add_traceback

BASELINES = {"pfenet": "PFENet (ResNet-50)", "hsnet": "HSNet (ResNet-50)"}
SEGMENTORS = {
    "bam": "a BAM model (ResNet)",
    "pspnet": "BAM's stage 1 (ResNet)",
    "hdmnet": "HDMNet (ResNet)",
    **BASELINES,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True)
    for kind, text in SEGMENTORS.items():
        command = kinds.add_parser(kind, help=text)
        command.add_argument("source", metavar="IN", help="the authors' file")
        command.add_argument("out", metavar="OUT", help="the checkpoint to write")
        command.add_argument("--fold", type=int, required=True, help="the fold it was trained on")
        if kind in BASELINES:
            command.add_argument(
                "--dataset",
                choices=["pascal-5i", "coco-20i"],
                default="pascal-5i",
                help="the dataset it was trained on, which the file does not say "
                "(default: %(default)s)",
            )
    command = kinds.add_parser("relation-net", help="Relation Network on miniImageNet")
    command.add_argument("encoder", metavar="ENCODER")
    command.add_argument("head", metavar="HEAD")
    command.add_argument("out", metavar="OUT")
    for command in kinds.choices.values():
        add_traceback(command)


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.apis import convert

    if args.kind == "relation-net":
        convert.convert_relation_net(args.encoder, args.head, args.out)
    elif args.kind in BASELINES:
        config = convert.convert_baseline(args.kind, args.source, args.out, args.fold, args.dataset)
        print(f"For the config {config}, with fold={args.fold}")
    elif args.kind == "hdmnet":
        convert.convert_hdmnet(args.source, args.out, args.fold)
    else:
        convert.convert_bam(args.source, args.out, args.fold, stage_1=args.kind == "pspnet")
    print(f"Checkpoint: {args.out}")
