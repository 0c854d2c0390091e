"""Where the kernels run."""

from . import checks


def resolve_device(device: str) -> str:
    """The device that a run asking for `device` gets."""
    if checks.choice("device", device, ("auto", "cpu", "cuda")) == "cuda":
        raise ValueError("device='cuda' is not available: this version has no CUDA path; use 'cpu'")
    return "cpu"
