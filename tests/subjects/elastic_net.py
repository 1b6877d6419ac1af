from subjects import Subject

SUBJECTS = [Subject("Lasso", {"alpha": 0.05}), Subject("ElasticNet", {"alpha": 0.05})]
