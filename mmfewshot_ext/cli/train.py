"""Train a model."""

import argparse

from mmfewshot_ext.errors import FewShotError

from .options import add_run_arguments, build_runner, run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="PATH",
        help="continue from this checkpoint, or from the work folder's last if it has one",
    )
    parser.add_argument(
        "--stage-1", action="store_true", help="train this config's base learner, on its data"
    )
    parser.add_argument("--no-validate", action="store_true", help="skip validation")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size"
    )


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint

    cfg = run_config(args, args.stage_1)
    if args.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        ((cfg.get("default_hooks") or {}).get("checkpoint") or {}).pop("save_best", None)
    if not cfg.get("train_dataloader"):
        raise FewShotError(f"{cfg.filename} has nothing to train: test it as it is")
    if args.amp and cfg.get("optim_wrapper"):
        kind = cfg.optim_wrapper.get("type", "OptimWrapper")
        if kind not in ("OptimWrapper", "AmpOptimWrapper"):
            raise FewShotError(f"--amp would replace optim_wrapper.type, which is {kind}")
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    if args.resume:
        start = latest_checkpoint(cfg.work_dir) if args.resume == "auto" else args.resume
        if start:  # else the run starts afresh, from its `load_from` if it has one
            cfg.resume, cfg.load_from = True, str(start)
    runner = build_runner(cfg)
    runner.train()
    if runner.rank == 0:
        print(f"Checkpoint: {latest_checkpoint(runner.work_dir)}")
