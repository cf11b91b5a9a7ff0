"""How often the 95% intervals of two raters' agreement hold the true value, on synthetic patients.

python benchmarks/agreement_coverage.py
"""

import functools

import numpy as np

from tfcyto.analysis.kappa import equal_answers, kappa

STUDIES, IMAGES_PER_PATIENT = 1000, 30
MEASURES = {
    "equal answers": equal_answers,
    "kappa": kappa,
    "weighted": functools.partial(kappa, quadratic=True),
}
GRADE_LIMITS = [0.5, 1.2, 2.0]


def cohort(rng: np.random.Generator, patients: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Patients differ in their number of images, their severity, and how hard their images are to grade."""
    groups = np.repeat(
        np.arange(patients), np.ceil(IMAGES_PER_PATIENT * rng.lognormal(0, 0.5, patients)).astype(int)
    )
    severity = rng.normal(0, 0.7, patients)[groups] + rng.normal(0, 0.7, len(groups))
    noise = 0.3 * rng.lognormal(0, 0.5, patients)[groups]
    first, second = (np.digitize(rng.normal(severity, noise), GRADE_LIMITS) for _ in range(2))
    return first, second, groups


def main() -> None:
    rng = np.random.default_rng(0)
    everyone = cohort(rng, 30_000)
    truth = {name: measure(*everyone).value for name, measure in MEASURES.items()}
    print("patients, measure, coverage over patients, coverage over images")
    for patients in (6, 12, 40):
        studies = [cohort(rng, patients) for _ in range(STUDIES)]
        for name, measure in MEASURES.items():
            over_patients = [measure(*study) for study in studies]
            over_images = [measure(first, second, np.arange(len(first))) for first, second, _ in studies]
            held = (
                np.mean([each.low <= truth[name] <= each.high for each in found if not np.isnan(each.low)])
                for found in (over_patients, over_images)
            )
            print(patients, name, *(f"{share:.1%}" for share in held), sep=", ")


if __name__ == "__main__":
    main()
