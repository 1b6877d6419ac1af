from subjects import Subject

SUBJECTS = [
    Subject(name, {"random_state": 0}, tolerance=1e-7, exact=False)
    for name in ("SGDRegressor", "SGDClassifier")
] + [Subject("Perceptron", exact=False, raw_steps=True)]
