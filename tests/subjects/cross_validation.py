from subjects import Subject

SUBJECTS = [Subject("RidgeCV")]
