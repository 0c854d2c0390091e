"""Times every feature at several sizes, and flags what costs more than it should."""
