from subjects import Subject

SUBJECTS = [Subject("LogisticRegression", tolerance=1e-8)]
