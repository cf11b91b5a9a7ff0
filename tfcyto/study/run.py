"""Running a study from start to finish, or from wherever it stopped."""

import errno
import shlex
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from tfcyto import console
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.device import start_keras
from tfcyto.errors import UserError, count
from tfcyto.files import free_bytes
from tfcyto.folder.record import FitResult
from tfcyto.folder.study_folder import MODEL, StudyFolder, is_study
from tfcyto.inference.whole_slides import score_whole_slides
from tfcyto.progress import note, warn
from tfcyto.study.dry_run import study_bytes
from tfcyto.study.plan import Plan, make_plan, require_unused
from tfcyto.study.progress import StudyProgress
from tfcyto.study.request import Request
from tfcyto.study.runners import start_runner
from tfcyto.study.settling import update_cards
from tfcyto.study.store import Store, locked
from tfcyto.study.task import Task

TABLES_SECONDS = 120
NEARLY_FULL_BYTES = 1024**2


@dataclass(frozen=True)
class StudyResult:
    folder: StudyFolder
    failed: list[FitResult]


def run_study(request: Request, workers: int | None = None, ray: str | None = None) -> StudyResult:
    out = request.out
    try:
        with ExitStack() as held:
            cache = held.enter_context(ImageCache())
            # A new folder is made only once the plan has passed its checks.
            if begun := is_study(out):
                held.enter_context(locked(out))
            plan = make_plan(request, cache)
            if not begun:
                held.enter_context(locked(out))
                require_unused(out)
            store = Store(out, plan)
            _introduce(plan, out)
            _run_fits(store, workers, ray)
            return _conclude(request, store)
    except (OSError, RuntimeError) as error:  # h5py reports a full disk as a RuntimeError
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        if not full and free_bytes(out) > NEARLY_FULL_BYTES:
            raise
        raise UserError(
            f"The disk is full (writing {getattr(error, 'filename', None) or out}). Every finished fit is safe. "
            "Make room, then run the same command again to go on."
        ) from None


def _introduce(plan: Plan, out: Path) -> None:
    from tfcyto.audit.study import audit_study

    cohort = plan.cohort
    classes = ", ".join(f"{name} {(cohort.table['label'] == name).sum():,}" for name in cohort.classes)
    groups = count(cohort.table["group"].nunique(), "group")
    note(f"{count(len(cohort.table), 'image')} in {groups}: {classes}.")
    for text in plan.record.notes:
        note(text)
    for warning in audit_study(
        out / "audit", cohort.table, cohort.facts, cohort.pixels[THUMBNAIL], cohort.duplicates
    ):
        warn(warning)


def _run_fits(store: Store, workers: int | None, ray: str | None) -> None:
    plan, pending = store.plan, store.pending()
    if ended := len(plan.tasks) - len(pending):
        note(f"{ended} of {count(len(plan.tasks), 'fit')} had already ended.")
    if not pending:
        return
    if (needed := study_bytes(plan, pending)) > (free := free_bytes(store.out)):
        warn(f"The study needs about {decimal(needed)}, and its disk has {decimal(free)} free.")
    try:
        with start_runner(plan.data, workers and min(workers, len(pending)), ray) as runner:
            note(f"Training {count(len(pending), 'fit')} on {runner.device}.")
            store.record_run(runner.device)
            written_at, repeat = time.monotonic(), pending[0].key.repeat
            with StudyProgress(pending, len(plan.tasks), runner.workers) as progress:
                for task, outcome in runner.run(pending, progress.on_step):
                    if task.key.repeat > repeat and time.monotonic() - written_at > TABLES_SECONDS:
                        store.write_tables()
                        written_at = time.monotonic()
                    repeat = max(repeat, task.key.repeat)
                    progress.on_end(task, store.commit(task, outcome))
                    _warn_if_constant(task, outcome.test)
    except KeyboardInterrupt:
        with suppress(OSError):
            store.write_tables()
        note("Run the same command again to go on from here.")
        raise


def _warn_if_constant(task: Task, probabilities: np.ndarray | None) -> None:
    if probabilities is not None and len(probabilities) > 1 and np.ptp(probabilities, axis=0).max() < 1e-6:
        warn(f"{task.key} gives every image the same answer. Its learning rate may be too high.")


def _conclude(request: Request, store: Store) -> StudyResult:
    folder, out = store.folder, shlex.quote(str(request.out))
    results = [result for task in store.plan.tasks if (result := folder.result(task.key))]
    failed = [result for result in results if result.status == "failed"]
    score_whole_slides(folder)
    update_cards(folder)
    if request.final:
        for result in (each for each in results if each.status == "done"):
            console.say(f"{result.key}: {folder.fit_folder(result) / MODEL}")
    else:
        store.write_tables()
        _report(folder)
    if failed:
        warn(f"{len(failed)} of {count(len(results), 'fit')} failed. {failed[0].key}: {failed[0].error}")
    elif folder.models(request.final) and request.command != "external":
        arm = " --arm ARM" if len(folder.record.arms) > 1 else ""
        note(f"To use it on new images or slides: tfcyto predict --model {out}{arm} INPUT --out PATH")
    return StudyResult(folder, failed)


def _report(folder: StudyFolder) -> None:
    from tfcyto.analysis.external import print_matrix
    from tfcyto.analysis.summary import print_results, print_verdict
    from tfcyto.report.study import write_report

    note("Writing the report.")
    if folder.models():
        start_keras()
        from tfcyto.study.gallery import write_gallery_maps

        write_gallery_maps(folder)
    report = write_report(folder.path)
    note("")
    if folder.record.design != "external":
        print_results(folder)
    else:
        print_matrix(folder)
        if len(folder.record.arms) > 1:
            print_verdict(folder)
    console.say(f"The report is {report}")
