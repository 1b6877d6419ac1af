"""Any smooth Loss under a Penalty, by Newton-type methods.

`prepare` looks at the rows once, `passes` sums what `blocks` computes, and `problem` adds the
penalty and the duality gap. `newton` minimises smooth objectives, `proximal` those with kinks or
bounds, and `certificate` judges both. `plateau` restarts them where a loss is not convex. `fit`
chooses between them, and `logistic` adds classes.
"""
