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
# These change with how common each class is among the cases.
NEED_FAIR_SAMPLE = frozenset(
    {"accuracy", "precision", "f1", "f2", "mcc", "pr_auc", "brier", "ppv", "npv", "kappa"}
)
# Those that a study file may choose as compare.metric, the default first.
HEADLINE_METRICS = ("auc", *(name for name in METRICS if name not in ("auc", "ppv", "npv", "kappa")))
