from subjects import Subject

SUBJECTS = [
    Subject("RidgeCV"),
    Subject("RidgeClassifierCV"),
    Subject("LassoCV", {"alphas": 8, "eps": 0.02, "cv": 3}),
    Subject("ElasticNetCV", {"l1_ratio": [0.5, 0.9], "alphas": 5, "eps": 0.02, "cv": 3}),
    Subject("GeneralizedLinearRegressorCV", {"l1_ratio": 0.5, "n_alphas": 3, "cv": 3}),
]
