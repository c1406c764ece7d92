"""The default for tables beside scikit-learn's gradient boosting, by five-fold cross-validation on its bundled data.

python -m benchmarks.small_tables
"""

import numpy as np
from sklearn import datasets, ensemble, metrics, model_selection

from benchmarks.in_process import scorer

PEERS = {
    "accuracy": (ensemble.GradientBoostingClassifier, ensemble.HistGradientBoostingClassifier),
    "rmse": (ensemble.GradientBoostingRegressor, ensemble.HistGradientBoostingRegressor),
}
SETS = {"iris": "accuracy", "wine": "accuracy", "breast_cancer": "accuracy", "diabetes": "rmse"}
MEASURES = {"accuracy": metrics.accuracy_score, "rmse": metrics.root_mean_squared_error}


def main():
    with scorer() as score:
        for name, metric in SETS.items():
            frame, found = getattr(datasets, f"load_{name}")(as_frame=True).frame, []
            for rows in model_selection.KFold(5, shuffle=True, random_state=0).split(frame):
                training, test = (frame.iloc[one] for one in rows)
                ours = score(*(one.to_csv(index=False).encode() for one in (training, test)), target="target")[metric]
                peers = [peer(random_state=0).fit(training.iloc[:, :-1], training.target) for peer in PEERS[metric]]
                found.append([ours, *(MEASURES[metric](test.target, one.predict(test.iloc[:, :-1])) for one in peers)])
            ours, classic, histogram = np.mean(found, axis=0)
            print(f"{name}, {metric}: netkiln {ours:.4g}, boosting {classic:.4g}, on histograms {histogram:.4g}")


if __name__ == "__main__":
    main()
