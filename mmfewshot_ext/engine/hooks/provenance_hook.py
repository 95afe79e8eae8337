"""The hook that loads a run's weights, checks them against its data, and keeps its record."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook

from mmfewshot_ext.datasets import EpisodeDataset
from mmfewshot_ext.engine.checkpoints import carried_config, left_out, resuming, weights
from mmfewshot_ext.engine.checkpoints import checkpoint as checkpoints
from mmfewshot_ext.engine.checkpoints.checkpoint import Checkpoint
from mmfewshot_ext.engine.checkpoints.stage_1 import INITIALIZER, check_stage_1
from mmfewshot_ext.engine.config.settings import build_reader
from mmfewshot_ext.engine.parallel import bare_model
from mmfewshot_ext.engine.work_dir import make_room
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.backbones.timm_base import pretrained_weights
from mmfewshot_ext.registry import HOOKS, WEIGHT_INITIALIZERS
from mmfewshot_ext.structures import UNVERIFIED, Provenance

from .checkpoint_hook import CheckpointHook, stopped_early


def start_of(runner: Any) -> str | Path | None:
    """The checkpoint that a training run resumes or starts from, if any."""
    last = checkpoints.latest_checkpoint(runner.work_dir) if runner.cfg.get("resume") else None
    return runner.cfg.get("load_from") or last


def _saver(runner: Any) -> CheckpointHook:
    return next((h for h in runner.hooks if isinstance(h, CheckpointHook)), CheckpointHook())


def _classes_of(loop: Any) -> set[str]:
    """The classes that a validation or a test scores."""
    metainfo = getattr(loop.dataloader.dataset, "metainfo", {})
    if "class_names" in metainfo:
        return set(metainfo["class_names"].values())
    return set(metainfo.get("classes", ())) - {"background"}


@HOOKS.register_module()
class ProvenanceHook(Hook):
    """Refuses weights that would give a wrong score, and states with each score how they were made.

    It is added to every config that has a ``reader``, and does the runner's loading, which
    would take weights that fit only in part.

    Attributes:
        source: The checkpoint that the model's weights came from, if any.
        record: What a checkpoint of this run says about its training, once that has begun.
    """

    priority = "HIGHEST"

    def __init__(self) -> None:
        self.source: Checkpoint | None = None
        self.record: Provenance | None = None
        self._ready = False
        self._results: dict[str, Any] = {}

    def before_run(self, runner: Any) -> None:
        runner._has_loaded = True

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        """Also check weights that a program loads through the runner itself."""
        if self.source is None or checkpoint is not self.source.contents:
            self.source = checkpoints.as_checkpoint(Path("The checkpoint"), checkpoint)
            weights.check_base_classes(self.source, build_reader(runner.cfg, testing=False))
            weights.load_weights(bare_model(runner), runner.cfg, self.source)
            self._ready = True

    def _announce(self, runner: Any, checkpoint: Checkpoint) -> None:
        weights.check_base_classes(checkpoint, build_reader(runner.cfg, testing=False))
        runner.logger.info(f"Loading {checkpoint.path}")
        left_out.put_back(checkpoint, bare_model(runner))  # other hooks read the weights too
        self.source = checkpoint
        runner.call_hook("after_load_checkpoint", checkpoint=checkpoint.contents)

    # Training

    def before_train(self, runner: Any) -> None:
        cfg, start = runner.cfg, start_of(runner)
        run = runner.train_dataloader.dataset.provenance
        saver = _saver(runner)
        bare_model(runner).train()
        resumed = None
        if start and cfg.get("resume"):
            resumed = checkpoints.read_checkpoint(start)
            self._announce(runner, resumed)
            resuming.check_same_training(resumed, run)
            weights.load_weights(bare_model(runner), cfg, resumed)
            resuming.load_training_state(runner, resumed, saver.folder(runner))
            details = dict(resumed.provenance.details)
            details.pop("chosen_by", None)  # both are about a stop that is now undone
            details.pop("stopped_early", None)
        elif start:
            details = self._start_from(runner, start, run)
        elif (
            isinstance(init_cfg := cfg.model.get("init_cfg"), dict)
            and init_cfg["type"] == INITIALIZER
        ):
            stage_1 = WEIGHT_INITIALIZERS.build(init_cfg).read()
            weights.check_base_classes(stage_1, build_reader(cfg, testing=False))
            details = check_stage_1(stage_1, cfg, run)
        else:
            origin = pretrained_weights(bare_model(runner))
            details = {"pretrained_weights": origin} if origin else {}
            reader = build_reader(cfg, testing=False)
            run = weights.after_pretrained_parts(run, bare_model(runner), reader)
        run = run.after(self.source and self.source.provenance)
        options = weights.weight_options(cfg)
        self.record = replace(run, details=run.details | details, model_options=options)
        self._ready, self.source = True, None
        barrier()  # every process has read what may now be moved
        if runner.rank == 0:
            name, old = Path(cfg.filename or "").name, saver.checkpoints(runner)
            if aside := make_room(Path(runner.work_dir), old, run, name, resumed, runner.epoch):
                runner.logger.warning(f"The earlier run in this folder is now in {aside}")

    def _start_from(self, runner: Any, start: str | Path, run: Provenance) -> dict[str, Any]:
        """Load ``load_from``. Returns what must stay on record about how it was trained."""
        if runner.cfg.get("base_checkpoint"):
            raise FewShotError(
                "base_checkpoint has no effect beside load_from, which has all weights"
            )
        checkpoint = weights.own_checkpoint(start)
        if checkpoint is None:
            weights.WholePretrainedInit(str(start))(bare_model(runner))
            runner.logger.warning(f"{start} does not say whether it has seen the test classes")
            return {"started_from": str(start), "started_from_data": UNVERIFIED}
        self._announce(runner, checkpoint)
        weights.load_weights(bare_model(runner), runner.cfg, checkpoint, as_start=True)
        details = {"started_from": str(checkpoint.path)}
        for key, value in checkpoint.provenance.details.items():
            if key.startswith(("base_checkpoint", "started_from_", "pretrained_")):
                details[key] = value
            elif run.details.get(key, value) != value:
                details[f"started_from_{key.removeprefix('trained_')}"] = value
        return details

    def after_train(self, runner: Any) -> None:
        """Note an early stop. The checkpoint hook comes later, and saves that record."""
        if self.record and stopped_early(runner):
            self.record = replace(
                self.record, details=self.record.details | {"stopped_early": True}
            )
            if runner.message_hub.get_info("validated_at") == runner.iter:
                self.record = self.record.chosen("early stopping", _classes_of(runner.val_loop))

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if self.record is None:
            raise FewShotError("Only a model that is being trained can be saved")
        steps = {"trained_steps": checkpoint["meta"]["iter"], "planned_steps": runner.max_iters}
        record = replace(self.record, details=self.record.details | steps)
        if _saver(runner).saving_best:
            record = record.chosen("save_best", _classes_of(runner.val_loop))
        checkpoints.add_provenance(checkpoint, record)
        name = Path(runner.cfg.filename or "the trained model").stem
        checkpoint["meta"][carried_config.KEY] = carried_config.config_to_carry(runner.cfg, name)
        if "optimizer" in checkpoint:
            resuming.add_training_state(runner, checkpoint)

    # Validation and testing

    def before_val(self, runner: Any) -> None:
        if not self._ready:
            path = runner.cfg.get("load_from")
            reader = build_reader(runner.cfg, testing=False)
            checkpoint = weights.load_for_inference(bare_model(runner), runner.cfg, path, reader)
            if checkpoint:
                self._announce(runner, checkpoint)
            self._ready = True

    def before_test(self, runner: Any) -> None:
        self.before_val(runner)
        loop, reader = runner.test_loop, build_reader(runner.cfg, testing=True)
        dataset = getattr(loop, "dataset", None)
        protocol: dict[str, Any] = {"dataset": reader.name, "fold": reader.fold}
        protocol["pretrained_weights"] = pretrained_weights(bare_model(runner))
        if isinstance(dataset, EpisodeDataset):
            protocol |= loop.protocol()
            if self.source:
                seen = weights.seen_classes(self.source, reader.name, dataset.class_names.values())
                protocol["classes_seen_in_training"] = ", ".join(seen) or None
        if trained := self.source.provenance if self.source else self.record:
            protocol["checkpoint"] = self.source and str(self.source.path)
            protocol |= {"trained_on": str(trained), "trained_shots": trained.num_shots}
            protocol |= trained.details
            if trained.chosen_on:
                protocol["chosen_on_test_classes"] = bool(_classes_of(loop) & {*trained.chosen_on})
        self._protocol = {name: value for name, value in protocol.items() if value is not None}

    def after_test_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        self._results = {} if metrics is None else metrics

    def after_test(self, runner: Any) -> None:
        """Add the protocol to what the test returns, now that the loggers have had the scores."""
        self._results.update({name: float(score) for name, score in self._results.items()})
        self._results.update(self._protocol)
        runner.logger.info(", ".join(f"{key}: {value}" for key, value in self._protocol.items()))
        barrier()
