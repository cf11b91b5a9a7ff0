"""The metrics, and what each is called in a sentence. docs/statistics.md defines them."""

METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "precision": "macro precision",
    "recall": "macro recall",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "f1": "macro F1",
    "f2": "macro F2",
    "mcc": "MCC",
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "brier": "Brier score",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "kappa": "weighted kappa",
}
LOWER_IS_BETTER = frozenset({"brier"})
# Those that a study file may choose as compare.metric, the default first.
HEADLINE_METRICS = ("auc", *(name for name in METRICS if name not in ("auc", "ppv", "npv", "kappa")))
