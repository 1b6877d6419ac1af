"""Tables as named columns, a batch of rows at a time. Nothing here knows of models."""
