"""How often the probes of bags flag simulated labels, and how often their interval contains the true AUC.

python benchmarks/audit_bags.py
"""

import numpy as np
import pandas as pd
from scipy.stats import norm

from tfcyto.audit.bag_probes import run_bag_probes
from tfcyto.audit.findings import BAG_COLOUR, BAG_SIZE

COHORTS = 200


def audit(patients, most_slides, true_auc, rng):
    """Each patient's slides are alike. Only their size is linked to the label."""
    patient = np.repeat(np.arange(patients), rng.integers(1, most_slides + 1, patients))
    is_case = patient % 2
    values = 0.8 * rng.normal(size=(patients, 4))[patient] + 0.6 * rng.normal(size=(len(patient), 4))
    values[:, 0] += np.sqrt(2) * norm.ppf(true_auc) * is_case
    bags = pd.DataFrame({"label": is_case.astype(str), "block": patient})
    return run_bag_probes("", bags, {BAG_SIZE: values[:, :1], BAG_COLOUR: values[:, 1:]}, "slide")


rng = np.random.default_rng(0)
for patients, most_slides, true_auc in ((12, 1, 0.5), (12, 1, 0.8), (40, 3, 0.5)):
    audits = [audit(patients, most_slides, true_auc, rng) for _ in range(COHORTS)]
    flagged = sum(size.flagged or colour.flagged for size, colour in audits)
    covered = sum(size.ci[0] <= true_auc <= size.ci[1] for size, _ in audits)
    print(
        f"{patients} patients with up to {most_slides} slides, true AUC {true_auc}: of {COHORTS} cohorts, "
        f"{flagged} were flagged, and {covered} intervals contain the true AUC",
        flush=True,
    )
