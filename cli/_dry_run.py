"""Printing what a study would do."""

from tfcyto.config.schema import Arm
from tfcyto.console import say, show_table
from tfcyto.device import start_keras
from tfcyto.files import free_bytes
from tfcyto.progress import note
from tfcyto.study.costs import DryRun
from tfcyto.study.partitions import Partition
from tfcyto.study.plan import Plan
from tfcyto.wording import count, duration, file_size, some_of


def show_dry_run(dry_run: DryRun, timed: bool) -> None:
    plan = dry_run.plan
    show_table(["arm", "settings"], [(name, _summary(arm)) for name, arm in plan.record.arms.items()])
    _show_parts(plan)
    ended = len(plan.tasks) - len(plan.pending())
    say(count(len(plan.tasks), "fit") + (f", of which {ended:,} have ended." if ended else "."))
    if unknown := dry_run.not_downloaded:
        note(
            f"The network of these arms has not been downloaded yet: {some_of(unknown)}. A dry run downloads "
            "nothing, so their settings are not checked against it, and the figures below leave them out. "
            "`tfcyto models OWNER/MODEL` downloads a network."
        )
    for place, size in dry_run.bytes_to_add:
        say(f"Disk: about {file_size(size)} more in {place} ({file_size(free_bytes(place))} free).")
    if timed and dry_run.costed:
        bound = "at most about" if any(task.arm.train.patience for task in dry_run.costed) else "about"
        say(f"Time: {bound} {duration(dry_run.training_seconds())} of training on {start_keras()}.")


def _summary(arm: Arm) -> str:
    model, train = arm.model, arm.train
    parts = [
        f"{model.name} at {arm.data.image_size} px",
        model.weights != "pretrained" and f"weights {model.weights}",
        model.gabor and "Gabor",
        model.freeze != "none" and f"{model.freeze} frozen",
        arm.data.equalize != "none" and arm.data.equalize,
        f"{train.optimizer} at {train.learning_rate:g} ({train.schedule.name})",
        train.sam_rho and f"SAM ρ={train.sam_rho:g}",
        train.balance != "none" and f"balanced by {train.balance}",
        f"{'up to ' if train.patience else ''}{count(train.epochs, 'epoch')} in batches of {train.batch_size}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _show_parts(plan: Plan) -> None:
    record, final, rows = plan.record, plan.request.final, []
    partitions = [Partition(plan.tasks[0].split, "final")] if final else plan.partitions
    for partition in (each for each in partitions if each.split.repeat <= 1):
        for role in ("train", "validation", "test"):
            part = plan.cohort.examples.iloc[partition.roles[role]]
            of_class = (part[part["label"] == name] for name in record.classes)
            sizes = (f"{len(each):,} ({each['group'].nunique():,})" for each in (*of_class, part))
            rows.append([partition.train_set or partition.split.fold, role, *sizes])
    where = "trained on" if record.design == "external" else "fold"
    title = "Images (groups)" + ("" if final else " in the first repeat")
    show_table([where, "part", *record.classes, "all"], rows, title)
