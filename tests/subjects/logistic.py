from subjects import Subject

SUBJECTS = [
    Subject("LogisticRegression", tolerance=1e-8),
    Subject("LogisticRegression", {"l1_ratio": 1.0}, tolerance=1e-8),
    Subject("LogisticRegressionCV", {"Cs": [0.3, 3], "cv": 3, "scoring": "neg_log_loss"}, 1e-8),
]
