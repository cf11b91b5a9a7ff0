"""Writing a study folder. Only the process that holds its lock does."""

import importlib.metadata
import platform
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from tfcyto import __version__
from tfcyto.analysis.sources import gather
from tfcyto.analysis.study_tables import groups_table, metrics_table
from tfcyto.files import atomic, remove_partials, write_text
from tfcyto.folder import study_folder as names
from tfcyto.folder.record import FitResult, StudyRecord, StudyStart
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.iterables import grouped
from tfcyto.output_folder import locked
from tfcyto.study.fit_rules import set_rules
from tfcyto.study.partitions import Partition
from tfcyto.study.plan import Plan
from tfcyto.study.task import CHECKPOINT, Outcome, Task
from tfcyto.tables import write_csv

RECORDED_PACKAGES = (
    "keras",
    "tensorflow",
    "jax",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "scipy",
    "pandas",
)


def lock_study(out: Path) -> AbstractContextManager[None]:
    advice = f"Wait for it, or stop it. `tfcyto report {out}` shows its results so far."
    return locked(out, f"Another tfcyto process is working on {out}. {advice}")


class Store:
    def __init__(self, plan: Plan) -> None:
        """Begin the folder, or bring it up to date with the plan."""
        self.plan, self.out = plan, plan.request.out
        (self.out / "fits").mkdir(exist_ok=True)
        remove_partials(self.out)
        self._write_record(plan.record)
        write_csv(plan.cohort.images, self.out / names.IMAGES)
        write_csv(plan.cohort.excluded, self.out / names.EXCLUDED)
        self._write_splits(plan.partitions, self.out / names.SPLITS)
        self._repeats = grouped(plan.tasks, _repeat_of)
        for task in plan.tasks:
            if self.folder.result(task.key):
                (task.folder / CHECKPOINT).unlink(missing_ok=True)
        for tasks in self._repeats.values():
            set_rules(self.folder, tasks, plan.cohort.labels)

    def record_run(self, device: str) -> None:
        installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
        versions = {"tfcyto": __version__, "python": platform.python_version()}
        versions |= {name: installed[name] for name in RECORDED_PACKAGES if name in installed}
        started = datetime.now(UTC).isoformat(timespec="seconds")
        run = StudyStart(started=started, device=device, machine=platform.platform(), versions=versions)
        record = self.folder.record
        self._write_record(record.model_copy(update={"runs": [*record.runs, run]}))

    def commit(self, task: Task, outcome: Outcome) -> FitResult:
        folder, split = task.folder, task.split
        history = pd.DataFrame(outcome.history, columns=names.HISTORY_COLUMNS)
        write_csv(history, folder / names.HISTORY)
        if outcome.test is not None and outcome.validation is not None:
            (folder / names.CALIBRATION).unlink(missing_ok=True)
            with atomic(folder / names.NETWORK_OUTPUTS) as partial:
                np.savez(partial, test=outcome.test, validation=outcome.validation)
            write_csv(self._predictions(task, split.test, outcome.test), folder / names.PREDICTIONS)
            validation = self._predictions(task, split.validation, outcome.validation)
            write_csv(validation, folder / names.VALIDATION_PREDICTIONS)
        if task.key.is_final:
            self._write_splits([Partition(split)], folder / names.SPLITS)
        if outcome.evidence is not None:
            with atomic(folder / names.EVIDENCE) as partial:
                np.savez(partial, rows=self.plan.data.images_of(split.test), evidence=outcome.evidence)
        if outcome.gabor_filters:
            with atomic(folder / names.GABOR_FILTERS) as partial:
                np.savez(partial, before=outcome.gabor_filters[0], after=outcome.gabor_filters[1])
        if outcome.staged_model:
            outcome.staged_model.replace(folder / names.MODEL)
        result = _result(task, outcome, history)
        write_text(folder / names.RESULT, result.model_dump_json(indent=1))
        (folder / CHECKPOINT).unlink(missing_ok=True)
        set_rules(self.folder, self._repeats[_repeat_of(task)], self.plan.cohort.labels)
        return result

    def write_tables(self) -> None:
        """Put the fits' own files together."""
        folder = self.folder
        write_csv(folder.fits(), self.out / "fits.csv")
        done = [folder.fit_folder(result) for result in folder.results() if result.status == "done"]
        if not done:
            return
        unused = [] if folder.record.design == "external" else ["train_set"]
        write_csv(folder.history().drop(columns=unused), self.out / names.HISTORY)
        header = (
            pd.DataFrame(columns=folder.prediction_columns).to_csv(index=False, lineterminator="\n").encode()
        )
        for name in (names.PREDICTIONS, names.VALIDATION_PREDICTIONS):
            with atomic(self.out / name) as partial, partial.open("wb") as joined:
                joined.write(header)
                for fit in done:
                    with (fit / name).open("rb") as own:
                        own.seek(len(header))
                        shutil.copyfileobj(own, joined)
        results = gather({folder.path: folder})
        write_csv(metrics_table(results), self.out / names.METRICS)
        if (groups := groups_table(results)) is not None:
            write_csv(groups, self.out / names.PATIENTS)

    def _write_record(self, record: StudyRecord) -> None:
        yaml = YAML(typ="safe")
        yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False  # type: ignore[assignment]
        with atomic(self.out / names.RECORD) as partial:
            yaml.dump(record.model_dump(mode="json"), partial)
        self.folder = StudyFolder(self.out)

    def _write_splits(self, partitions: Iterable[Partition], path: Path) -> None:
        examples, external = self.plan.cohort.examples, self.plan.record.design == "external"
        columns = ["repeat", "fold", "path", "group", "role", *(["train_set"] if external else [])]
        with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            file.write(",".join(columns) + "\n")
            for partition in partitions:
                split, role = partition.split, np.full(len(examples), "train", object)
                for name, positions in partition.roles.items():
                    role[positions] = name
                rows = examples[["path", "group"]].assign(
                    repeat=split.repeat, fold=split.fold, role=role, train_set=partition.train_set
                )
                rows[columns].to_csv(file, header=False, index=False, lineterminator="\n")

    def _predictions(self, task: Task, rows: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        record, examples = self.folder.record, self.plan.cohort.examples.iloc[rows]
        table = examples[["path", "group", "label"]].assign(
            **task.key.model_dump(),
            **dict(zip(record.probability_columns, probabilities.T, strict=True)),
            prediction=np.array(record.classes)[probabilities.argmax(axis=1)],
            test_set=examples.get("dataset", ""),
        )
        return table[self.folder.prediction_columns]


def _repeat_of(task: Task) -> tuple[str, str, int]:
    return task.key.arm, task.key.train_set, task.key.repeat


def _result(task: Task, outcome: Outcome, history: pd.DataFrame) -> FitResult:
    fields = task.key.model_dump()
    fields |= {"epochs": len(history), "seconds": round(outcome.seconds, 2), "precision": outcome.precision}
    if outcome.error:
        return FitResult(status="failed", error=outcome.error, **fields)
    kept, accuracy = outcome.history[outcome.kept_epoch - 1], history["validation_accuracy"].dropna()
    fields |= {name: value for name, value in kept.items() if name.endswith(("_loss", "_accuracy"))}
    if len(accuracy):
        fields["best_validation_accuracy"] = accuracy.max()
        fields["best_validation_epoch"] = int(accuracy.argmax()) + 1
    # The first epoch may include the tracing, which says nothing about the arm.
    seconds = history["seconds"].iloc[1:] if len(history) > 1 else history["seconds"]
    return FitResult(
        status="done", best_epoch=outcome.kept_epoch, seconds_per_epoch=seconds.median(), **fields
    )
