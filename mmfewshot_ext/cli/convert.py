"""Convert the weights that the papers' authors released."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True)
    for kind, text in (("bam", "a BAM model (ResNet)"), ("pspnet", "BAM's stage 1 (ResNet)")):
        command = kinds.add_parser(kind, help=text)
        command.add_argument("source", metavar="IN")
        command.add_argument("out", metavar="OUT")
        command.add_argument("--fold", type=int, required=True, help="the fold it was trained on")
    command = kinds.add_parser("relation-net", help="Relation Network on miniImageNet")
    command.add_argument("encoder", metavar="ENCODER")
    command.add_argument("head", metavar="HEAD")
    command.add_argument("out", metavar="OUT")


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.apis import convert

    if args.kind == "relation-net":
        convert.convert_relation_net(args.encoder, args.head, args.out)
    else:
        convert.convert_bam(args.source, args.out, args.fold, stage_1=args.kind == "pspnet")
    print(f"Checkpoint: {args.out}")
