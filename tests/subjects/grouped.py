from subjects import Subject

PATH = {"alphas": 5, "eps": 0.02, "cv": 3}
SUBJECTS = [
    Subject("GroupLasso", {"groups": 2, "alpha": 0.05}),
    Subject("GroupLassoCV", {"groups": 2} | PATH),
    Subject("MultiTaskLasso", {"alpha": 0.05}),
    Subject("MultiTaskElasticNet", {"alpha": 0.05}),
    Subject("MultiTaskLassoCV", PATH),
    Subject("MultiTaskElasticNetCV", PATH),
]
