"""`from_pretrained`: a checkpoint's files, then its tensors, then their places in a model."""
