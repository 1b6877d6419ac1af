"""Fixed effects: factors with any number of levels, fitted without their dummy columns.

`panel` parts a coded block into features and levels, and `gathering` sums them in one pass. `pairs`
counts where levels meet, `schur` and `system` solve for their effects from those counts, and
`within` takes the effects out of every column. `least_squares` and `glm` fit what is left, and
`effects` holds the result. `singletons` and `samples` find the rows that count in its errors.
"""
