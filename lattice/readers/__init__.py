"""Models and samples from files and from other libraries."""
