from subjects import Subject

SUBJECTS = [Subject("LinearRegression"), Subject("Ridge"), Subject("RidgeClassifier")]
