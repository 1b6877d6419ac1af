"""Any smooth Loss under a Penalty, by Newton-type methods.

`prepare` looks at the rows once, `passes` sums what `blocks` computes, and `problem` adds the
penalty and the duality gap. `newton` minimises smooth objectives, and `proximal` those with kinks
or bounds, by steps `on_hessian` or `on_columns`, after a try in an `orthant`. `certificate` judges
both, and `plateau` restarts them where a loss is not convex. `fit` chooses between them, `walk`
follows a grid of penalties, and `logistic` adds classes.
"""
