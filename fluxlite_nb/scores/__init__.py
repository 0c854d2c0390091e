"""Where log ratios come from: the patch model and its fit, and users' networks."""
