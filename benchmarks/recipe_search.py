"""Mean validation AUC of each arm of a study folder, which is all that choosing a default may look at.

python benchmarks/recipe_search.py STUDY...
"""

import sys
from pathlib import Path

from tfcyto.analysis.metrics import metrics_table
from tfcyto.folder.study_folder import StudyFolder

for path in sys.argv[1:]:
    folder = StudyFolder(Path(path))
    predictions, record = folder.predictions(validation=True), folder.record
    scores = metrics_table(predictions, record.classes, record.positive, record.settings.data.aggregate)
    by_fit = (
        scores[scores["level"] == "image"]
        .pivot(index=["repeat", "fold"], columns="arm", values="auc")
        .dropna()
    )
    print(f"{path}, {len(by_fit)} validation parts\n{by_fit.mean().round(4).to_string()}\n")
