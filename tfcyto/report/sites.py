"""What is said of a study that tested on each site in turn."""

from collections.abc import Iterator

import numpy as np

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.scoring import mean_score
from tfcyto.analysis.sources import Results
from tfcyto.report.wording import measure_of, named, unit_of
from tfcyto.wording import count, some_of


def by_site(results: Results, name: str, arm: ArmPredictions) -> dict[str, ArmPredictions]:
    """The fits that were tested on each site. A site with no finished fit is left out."""
    parts = {
        site: arm.with_fits([fit for fit in arm.fits if fit.fold == fold])
        for fold, site in enumerate(results.sites.get(name, []), 1)
    }
    return {site: part for site, part in parts.items() if part.fits}


def patients_in(part: ArmPredictions) -> int:
    return len(np.unique(part.fits[0].groups))


def site_notes(evaluation: Evaluation) -> Iterator[str]:
    results, unit = evaluation.results, unit_of(evaluation)
    if not results.sites:
        return
    if others := [name for name in results.factors if name not in results.sites]:
        yield (
            f"These arms were not tested on held-out sites, which is an easier test: {some_of(others)}. The "
            "design may explain any difference between them and the other arms."
        )
    yield (
        "Each site was tested by models that learnt nothing from it, and each site counts equally in the mean. "
        f"The confidence intervals are for new {unit} at these sites. They do not say what another site would "
        "get. To judge that, look at how much the sites differ."
    )
    name = next((arm for arm in evaluation.ranked if arm in results.sites), next(iter(results.sites)))
    parts = by_site(results, name, evaluation.arms[name])
    scores = {site: mean_score(part.fits, evaluation.metric) for site, part in parts.items()}
    defined = sorted((value, site) for site, value in scores.items() if not np.isnan(value))
    if len(defined) > 1:
        lowest, highest = (f"{value:.3f} ({site})" for value, site in (defined[0], defined[-1]))
        yield f"Over the sites, the {measure_of(evaluation)} of {named(name)} ranges from {lowest} to {highest}."
    if undefined := [site for site, value in scores.items() if np.isnan(value)]:
        sizes = (f"{site} ({count(patients_in(parts[site]), unit.removesuffix('s'))})" for site in undefined)
        yield (
            f"The mean {measure_of(evaluation)} leaves out these sites, where it is undefined: "
            f"{some_of(sizes, 12)}. The results by site give their other metrics."
        )
