"""Mean validation AUC of each arm of a study folder, which is all that choosing a default may look at.

python benchmarks/recipe_search.py STUDY...
"""

import sys
from pathlib import Path

import pandas as pd

from tfcyto.analysis.predictions import StudyFits
from tfcyto.analysis.scoring import score
from tfcyto.folder.study_folder import StudyFolder

for path in sys.argv[1:]:
    folder = StudyFolder(Path(path))
    reader = StudyFits(folder)
    scores = {
        arm: {(fit.repeat, fit.fold): score(fit, "auc") for fit in reader.read(rows)}
        for arm, rows in folder.predictions(validation=True).groupby("arm")
    }
    by_fit = pd.DataFrame(scores).dropna()
    print(f"{path}, {len(by_fit)} validation parts\n{by_fit.mean().round(4).to_string()}\n")
