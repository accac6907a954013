"""Takes a `torch.optim.Optimizer` to the ranks: its step, its hyperparameters and its state."""
