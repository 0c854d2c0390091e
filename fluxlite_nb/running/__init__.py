"""All that surrounds the driver in a run: routes, checks, frames, checkpoints and results."""
