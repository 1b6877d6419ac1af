"""What the columns of a table are to a model: their roles, levels and blanks."""
