"""A methods paragraph, written from what a study really ran."""

from collections.abc import Iterator

from tfcyto.analysis.comparison import Comparison
from tfcyto.analysis.intervals import CORRECTED_T, JACKKNIFE, MORE_AT_CHANCE, TRAINING_ALLOWANCE
from tfcyto.analysis.sources import Results
from tfcyto.analysis.units import label_owners, study_draws, study_unit
from tfcyto.config.metrics import METRICS
from tfcyto.config.schema import Arm, TrainSettings
from tfcyto.data.images import CLAHE_CLIP_LIMIT, CLAHE_GRID
from tfcyto.data.inherited_labels import without_finding
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.bag_methods import bag_batches, bag_labels, bag_pooling
from tfcyto.report.cohort import example_noun
from tfcyto.report.rule_words import describe_decisions
from tfcyto.report.wording import case_noun, listed, network_title, unit_of
from tfcyto.wording import count

SCALED = "16-bit values from {:,} to {:,} scaled linearly to 8 bits"
REINHARD = "Reinhard's colour normalisation of each image (in CIELAB, to a fixed target)"
EQUALIZED = {
    "none": "",
    "histogram": " with histogram equalisation",
    "clahe": f" with CLAHE (clip limit {CLAHE_CLIP_LIMIT:g}, {CLAHE_GRID[0]}×{CLAHE_GRID[1]} tiles)",
}
BALANCED = {
    "none": "cross-entropy",
    "weights": "cross-entropy weighted by inverse class frequency",
    "sampler": "cross-entropy on batches sampled to balance the classes",
}
INTERVALS = {
    CORRECTED_T: "a jackknife over {unit} of the mean over test parts. Its variance was increased by the remaining "
    "variation between test parts, and by an allowance for training, which ranged from "
    f"{TRAINING_ALLOWANCE:.0%} (for perfect models) to {TRAINING_ALLOWANCE + MORE_AT_CHANCE:.0%} (for models at "
    "chance) of the cohort's variance",
    JACKKNIFE: "a jackknife over the test set's {unit}, with the variation between runs added",
}
MOST_DESCRIBED_ARMS = 6


def methods_paragraph(folder: StudyFolder, comparison: Comparison) -> str:
    results = comparison.results
    training = [*_cohort(folder), *_design(folder, comparison), *_arms(folder, results)]
    testing = [*_calibration(folder, results), *describe_decisions(results), *_statistics(comparison)]
    return " ".join([*training, *testing, *_software(folder)])


def _cohort(folder: StudyFolder) -> Iterator[str]:
    record = folder.record
    for name, dataset in record.datasets.items():
        examples, noun = folder.examples_of(name), study_unit(folder, name).noun
        classes = listed([f"{(examples['label'] == label).sum():,} {label}" for label in record.classes])
        sentence = f"The data{f' set {name}' if name else ''} had {count(len(examples), noun)} ({classes})"
        if noun != "patient" and not dataset.grouped_by:
            sentence += ", which were treated as independent and split without regard to patients"
        elif noun != "patient":
            sentence += f" from {count(examples['group'].nunique(), 'patient')}"
        yield f"{sentence}."
        yield from (bag_labels if dataset.bag_column else _inherited_labels)(folder, name)
        yield from study_draws(folder, name).facts()
    if excluded := len(folder.excluded()):
        what = count(excluded, "feature file" if record.feature_width else "image")
        yield f"A further {what} {'was' if excluded == 1 else 'were'} excluded."


def _inherited_labels(folder: StudyFolder, dataset: str) -> Iterator[str]:
    record, owners, labels = folder.record, label_owners(folder, dataset), folder.images_of(dataset)["label"]
    if owner := owners.max():
        if ((owners == "") & ~labels.isin(without_finding(record.classes, record.positive))).any():
            yield "Some images were labelled one by one."
        yield (
            f"Labels were given to whole {owner}s, and copied to their images for training. Because the label of a "
            f"finding may not be true of each image, the {count(int((owners != '').sum()), 'image')} with such a "
            "label were not scored one by one, and results are given by patient."
        )


def _design(folder: StudyFolder, comparison: Comparison) -> Iterator[str]:
    record, fits = folder.record, comparison.results.training
    if record.design == "final":
        yield "A final model was trained, with no test part."
        return
    done = fits[fits["status"] == "done"]
    if done.empty:
        yield "No fit has finished."
        return
    times = count(done["repeat"].nunique(), "repeat")
    train_sets = "each of " * (len(record.train_sets) > 1) + listed(record.train_sets)
    tested = [arm for each in comparison.evaluations for arm in each.arms.values() if arm.fits]
    is_drawn = tested and record.design == "holdout"
    share = f" of {tested[0].test_share:.0%} of the {example_noun(folder)}s" if is_drawn else ""
    yield {
        "kfold": f"We ran {times} of stratified {record.folds}-fold cross-validation.",
        "sites": f"We ran {times} of leave-one-site-out cross-validation: each of the {record.folds} values of "
        f"'{record.settings.split.hold_out}' was the test part in turn, and the others gave the training and "
        "validation parts. Anything that another site shared with the test part was left out of both.",
        "holdout": f"We ran {times} of a stratified hold-out, with a test part{share}.",
        "given": f"We ran {times} on the split given with the data, each with its own training seed.",
        "external": f"In {times}, models were trained on {train_sets}, and tested on that "
        "set's held-out part and on every other set. Anything that another set shared with the training set "
        "was left out of its test.",
    }[record.design]
    whole = "patient" if record.grouped else example_noun(folder)
    kept = [f"each {whole}'s data"] * (whole != "image") + ["duplicate images"] * (not record.feature_width)
    yield f"The splits kept {listed([f'{each} together' for each in kept])}" + (
        ", and all arms shared the same splits and seeds." if len(record.arms) > 1 else "."
    )
    held = int(done["validation_loss"].notna().sum())
    if held:
        where = "each fit" if held == len(done) else f"{held} of the {len(done)} fits"
        yield f"A validation part was kept out of training in {where}."
    if len(done) < record.planned_fits:
        planned = count(record.planned_fits, "planned fit")
        yield f"Of {planned}, {len(done):,} finished and {len(fits) - len(done):,} failed."


def _calibration(folder: StudyFolder, results: Results) -> Iterator[str]:
    fits = [fit for arm in results.tested_arms for fit in arm.predictions.fits]
    several_folds = folder.record.design == "kfold"
    if fits and not folder.record.calibrated:
        yield "The probabilities were not calibrated."
    elif (several_folds and fits) or any(fit.validation for fit in fits):
        how = "a temperature and an offset for each class" if results.scheme.multiclass else "Platt scaling"
        on = "the held-out predictions of the other folds" if several_folds else "its validation part"
        yield f"Each model's probabilities were calibrated by {how}, fitted on {on}."


def _arms(folder: StudyFolder, results: Results) -> Iterator[str]:
    """What the arms share is said once, and then what each has of its own."""
    ran = {result.arm for final in (False, True) for result in folder.results(final)}
    recipes = {results.names[name]: _recipe(folder, name) for name in folder.record.arms if name in ran}
    if not recipes:
        return
    differing: dict[str, list[str]] = {name: [] for name in recipes}
    for opening in next(iter(recipes.values())):
        shared = []
        for aspect in zip(*(recipe[opening] for recipe in recipes.values()), strict=True):
            if len(set(aspect)) == 1:
                shared.append(aspect[0])
            else:
                for name, words in zip(recipes, aspect, strict=True):
                    differing[name].append(words)
        if shared:
            yield f"{opening} {'; '.join(shared)}."
    varied = list(zip(*differing.values(), strict=True))
    if len(recipes) > MOST_DESCRIBED_ARMS and varied:
        choices = [listed(list(dict.fromkeys(aspect)), "or") for aspect in varied]
        yield f"The {len(recipes)} arms differed in using {'; '.join(choices)}."
    elif varied:
        yield from (f"The arm '{name}' used {'; '.join(own)}." for name, own in differing.items())


def _chosen(*options: tuple[object, str]) -> list[str]:
    return [words for applies, words in options if applies]


def _recipe(folder: StudyFolder, name: str) -> dict[str, list[str]]:
    """The openings of sentences, each with its aspects. Every arm of a study has the same ones, in one order."""
    record = folder.record
    arm = record.arms[name]
    train, width = arm.train, record.feature_width
    stopping = (
        f"up to {count(train.epochs, 'epoch')}, stopping after {train.patience} without a lower validation "
        "loss and keeping the best weights"
        if train.patience
        else f"{count(train.epochs, 'epoch')}, keeping the last weights"
    )
    features = [f"features that were computed beforehand ({width or 0:,} for each tile)"]
    inputs = features if width else _network_and_images(arm, name in record.weights, record.has_bags)
    batches = bag_batches(folder, arm) if record.has_bags else f"batches of {train.batch_size}"
    return {
        "The models used": inputs,
        "Bags were scored with": bag_pooling(folder, arm) if record.has_bags else [],
        "Training used": [BALANCED[train.balance], _optimizer(train), _schedule(train), batches, stopping],
    }


def _network_and_images(arm: Arm, pretrained: bool, has_bags: bool) -> list[str]:
    model, train = arm.model, arm.train
    source = "pretrained weights" if model.weights == "pretrained" else "weights in a local file"
    start = source if pretrained else "random weights"
    extras = _chosen(
        (model.gabor, "a learnable Gabor first layer"),
        (model.head == "classic" and not has_bags, "three dense layers as its head"),
        (model.dropout, f"dropout {model.dropout:g}"),
        (model.freeze == "backbone", "its backbone frozen"),
        (model.freeze not in ("none", "backbone"), f"the stages up to {model.freeze} frozen"),
    )
    augment = train.augment
    moves = _chosen(
        (augment.rotate, f"rotation (up to {augment.rotate:g}°)"),
        (augment.flip != "none", f"{augment.flip.replace('both', 'horizontal and vertical')} flips"),
        (augment.shift, f"shifts (up to {augment.shift:.0%})"),
        (augment.zoom, f"zooms (by a factor of up to {1 + augment.zoom:g} along each axis)"),
        (
            augment.stain,
            f"changes of stain colour and contrast (in optical density, at strength {augment.stain:g})",
        ),
    )
    return [
        f"the network {network_title(model.name)}{' as the encoder of each image' * has_bags}, starting from {start}"
        + (f", with {listed(extras)}" if extras else ""),
        *([SCALED.format(*arm.data.value_range)] if arm.data.value_range else []),
        f"images resized to {arm.data.image_size}×{arm.data.image_size} pixels{EQUALIZED[arm.data.equalize]}",
        *([REINHARD] if arm.data.stain == "reinhard" else []),
        f"random {listed(moves)} of training images" if moves else "no augmentation",
    ]


def _optimizer(train: TrainSettings) -> str:
    name = {"sgd": f"SGD with momentum {train.momentum:g}", "adam": "Adam", "adamw": "AdamW"}[train.optimizer]
    if train.decay:
        name += f" ({'weight decay' if train.optimizer == 'adamw' else 'L2 penalty'} {train.decay:g})"
    if not train.sam_rho:
        return name
    often = (
        f", with its full step once in every {train.sam_every}, as in LookSAM" if train.sam_every > 1 else ""
    )
    return f"sharpness-aware minimisation (ρ = {train.sam_rho:g}{often}) over {name}"


def _schedule(train: TrainSettings) -> str:
    schedule = train.schedule
    if schedule.name == "constant":
        return f"a constant learning rate of {train.learning_rate:g}"
    steps = listed([f"{step:.0%}" for step in schedule.steps])
    stepped = f"multiplied by {schedule.factor:g} at {steps} of the run"
    then = "cosine decay" if schedule.name == "warmup_cosine" else stepped
    warm = f" after a warm-up over {schedule.warmup:.0%} of the run" if schedule.warmup else ""
    return f"a peak learning rate of {train.learning_rate:g}{warm}, then {then}"


def _statistics(comparison: Comparison) -> Iterator[str]:
    if not comparison.has_scores:
        return
    noun, unit = case_noun(comparison.results, comparison.level), unit_of(*comparison.evaluations)
    yield f"The main measure was {METRICS[comparison.metric]} by {noun}, averaged over the test parts."
    if any(found.skipped for found in comparison.estimates):
        yield "Test parts in which it was undefined were skipped."
    ran = {found.method for found in comparison.estimates}
    used = [words.format(unit=unit) for method, words in INTERVALS.items() if method in ran]
    if not used:
        yield "No confidence interval could be calculated."
        return
    tests = sum(not pair.difference.reason for pair in comparison.pairs)
    methods = ". On a fixed test set, they came from ".join(used)
    yield f"The 95% confidence intervals{' and two-sided tests' if tests else ''} came from {methods}."
    if tests > 1:
        against = f" against {comparison.baseline}" if comparison.baseline else ""
        yield f"The p-values of the {tests} comparisons{against} were adjusted by Holm's method."


def _software(folder: StudyFolder) -> Iterator[str]:
    names = {"tfcyto": "tfcyto", "keras": "Keras", "python": "Python"}
    if runs := folder.record.runs:
        versions = [
            f"{title} {'/'.join(dict.fromkeys(run.versions.get(name, '?') for run in runs))}"
            for name, title in names.items()
        ]
        yield f"The study ran with {listed(versions)}, on {listed(list(dict.fromkeys(run.device for run in runs)))}."
