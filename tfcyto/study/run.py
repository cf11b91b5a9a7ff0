"""Running a study from start to finish, or from wherever it stopped."""

import errno
import functools
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tfcyto.analysis.units import study_unit
from tfcyto.audit.run import audit_bag_sizes, audit_study
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.errors import UserError
from tfcyto.files import free_bytes
from tfcyto.folder.study_folder import EXCLUDED, StudyFolder, is_study
from tfcyto.inference.whole_slides import score_whole_slides
from tfcyto.progress import note, warn
from tfcyto.study.costs import study_bytes
from tfcyto.study.evidence import write_evidence
from tfcyto.study.familiarity import with_summaries
from tfcyto.study.fit_rules import update_cards
from tfcyto.study.plan import Plan, make_plan, require_free_for_study
from tfcyto.study.progress import StudyProgress
from tfcyto.study.request import StudyRequest
from tfcyto.study.result import StudyResult
from tfcyto.study.runners import Runner, start_runner
from tfcyto.study.store import Store, lock_study
from tfcyto.study.task import Task
from tfcyto.wording import count, file_size

TABLES_SECONDS = 120
NEARLY_FULL_BYTES = 1024**2


def run_study(request: StudyRequest, workers: int | None = None, ray: str | None = None) -> StudyResult:
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise UserError(f"workers must be a whole number from 1, and not {workers!r}.")
    out = request.out
    try:
        with ExitStack() as held:
            cache = held.enter_context(ImageCache())
            # A new folder is made only once the plan has passed its checks.
            if begun := is_study(out):
                held.enter_context(lock_study(out))
            plan = make_plan(request, cache)
            if not begun:
                held.enter_context(lock_study(out))
                require_free_for_study(out)
            store = Store(plan)
            runner = held.enter_context(start_runner(plan, workers, ray))
            _introduce(plan)
            _run_fits(store, runner)
            return _conclude(store, runner)
    except (OSError, RuntimeError) as error:  # h5py reports a full disk as a RuntimeError
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        if not full and free_bytes(out) > NEARLY_FULL_BYTES:
            raise
        raise UserError(
            f"The disk is full (writing {getattr(error, 'filename', None) or out}). Every finished fit is safe. "
            "Free some space, then run the same command again to continue."
        ) from None


def _introduce(plan: Plan) -> None:
    cohort, out = plan.cohort, plan.request.out
    for text in (cohort.describe(), *plan.record.notes):
        note(text)
    if len(cohort.excluded):
        warn(f"The study leaves out {count(len(cohort.excluded), 'file')}. See {out / EXCLUDED}.")
    if cohort.features:
        warnings = audit_bag_sizes(out / "audit", cohort.examples, cohort.nouns[0])
    else:
        thumbnails = cohort.pixels[THUMBNAIL]
        warnings = audit_study(
            out / "audit", cohort.images, cohort.facts, thumbnails, cohort.duplicates, cohort.manifests
        )
    for warning in warnings:
        warn(warning)


def _run_fits(store: Store, runner: Runner) -> None:
    plan, pending = store.plan, with_summaries(store.plan, store.plan.pending())
    if ended := len(plan.tasks) - len(pending):
        note(f"{ended} of {count(len(plan.tasks), 'fit')} had already ended.")
    if not pending:
        return
    if (needed := study_bytes(plan, pending)) > (free := free_bytes(store.out)):
        warn(f"The study needs about {file_size(needed)}, and its disk has {file_size(free)} free.")
    try:
        note(f"Training {count(len(pending), 'fit')} on {runner.device}.")
        store.record_run(runner.device)
        written_at, repeat = time.monotonic(), pending[0].key.repeat
        inherits = any(study_unit(store.folder, name).inherited_from for name in plan.record.train_sets)
        with StudyProgress(pending, len(plan.tasks), runner.workers, shows_accuracy=not inherits) as progress:
            for task, outcome in runner.run(pending, progress.on_step):
                if task.key.repeat > repeat and time.monotonic() - written_at > TABLES_SECONDS:
                    store.write_tables()
                    written_at = time.monotonic()
                repeat = max(repeat, task.key.repeat)
                progress.on_end(task, store.commit(task, outcome))
                _warn_if_constant(task, outcome.test, plan.cohort.nouns[0])
    except KeyboardInterrupt:
        with suppress(OSError):
            store.write_tables()
        note("Run the same command again to continue from here.")
        raise


def _warn_if_constant(task: Task, probabilities: np.ndarray | None, example: str) -> None:
    if probabilities is not None and len(probabilities) > 1 and np.ptp(probabilities, axis=0).max() < 1e-6:
        warn(f"{task.key} gives every {example} the same answer. Its learning rate may be too high.")


def _conclude(store: Store, runner: Runner) -> StudyResult:
    folder, report = store.folder, None
    score_whole_slides(folder)
    update_cards(folder)
    if not store.plan.request.final:
        store.write_tables()
        if folder.record.has_bags:
            write_evidence(folder, store.plan.cohort.features)
        report = _report(folder, runner)
    fits = [result for task in store.plan.tasks if (result := folder.result(task.key))]
    return StudyResult(folder=folder, fits=fits, report=report)


def _report(folder: StudyFolder, runner: Runner) -> Path:
    note("Writing the report.")
    has_maps = folder.models() and not folder.record.has_bags
    finish_maps = (
        runner.begin(functools.partial(_write_gallery_maps, folder.path)) if has_maps else lambda: None
    )
    from tfcyto.report.study import write_first_report

    return write_first_report(folder.path, finish_maps)


def _write_gallery_maps(study: Path) -> None:
    from tfcyto.study.gallery import write_gallery_maps

    write_gallery_maps(StudyFolder(study))
