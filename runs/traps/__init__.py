"""Models with exact answers that are made to fool the samplers."""
