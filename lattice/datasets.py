"""The Dataset layout that references and runs share, and the model that a Dataset carries."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .graphs import Graph, Lattice
from .models import Ising, Model, Potts
from .runtime import store

SAMPLE_DIMS = ("chain", "draw")
COMPRESSED = {"zlib": True, "complevel": 1}


def describe_graph(graph: Graph) -> xr.Dataset:
    """`graph` as attributes, and as a variable if it is no regular lattice."""
    shape = np.squeeze(graph.shape).tolist()  # netCDF reads a list of one back as a number
    described = xr.Dataset(
        attrs={"lattice": graph.kind, "shape": shape, "periodic": int(graph.periodic)}
    )
    if not isinstance(graph, Lattice):
        described["edges"] = (("edge", "end"), graph.edges)
    return described


def describe(model: Model) -> xr.Dataset:
    """`model` as attributes, and as variables where it varies from place to place."""
    described = describe_graph(model.graph)
    described.attrs.update(model=type(model).__name__.lower(), beta=model.beta, states=model.states)
    field_dims = ("site", "state")[-model.field.ndim :] if isinstance(model, Potts) else ("site",)
    for name, dims, values in (
        ("coupling", ("edge",), model.coupling),
        ("field", field_dims, model.field),
    ):
        if values.ndim:
            described[name] = (dims, values)
        else:
            described.attrs[name] = float(values)
    return described


def setting(dataset: xr.Dataset, name: str) -> Any:
    """The values of a variable, as a sweep has them; else the attribute of that name; else None."""
    return dataset[name].values[()] if name in dataset.variables else dataset.attrs.get(name)


def graph_of(dataset: xr.Dataset) -> Graph:
    """The graph that a reference, a run or a set of samples lies on."""
    if "lattice" not in dataset.attrs:
        raise ValueError("the Dataset names no lattice: its attributes are missing")
    shape = tuple(int(side) for side in np.atleast_1d(dataset.attrs["shape"]))
    if dataset.attrs["lattice"] == Graph.kind:
        return Graph(dataset["edges"].values, shape[0])
    return Lattice(dataset.attrs["lattice"], shape, dataset.attrs["periodic"])


def model_of(dataset: xr.Dataset) -> Model:
    """The model that a reference or a run was drawn from."""
    if "model" not in dataset.attrs:
        raise ValueError("the Dataset names no model: it is no reference or run of a known one")
    graph = graph_of(dataset)
    beta, states, coupling, field = (
        setting(dataset, name) for name in ("beta", "states", "coupling", "field")
    )
    if dataset.attrs["model"] == "potts":
        return Potts(graph, beta, states, coupling, field)
    return Ising(graph, beta, coupling, field)


def from_spins(
    spins: NDArray[Any], origin: Model | Graph, measured: dict[str, Any] | None = None
) -> xr.Dataset:
    """Equally weighted `spins` [chain, draw, site] of a model, or ±1 spins on a bare graph.

    `measured` may hold their energy and magnetization, where those are known already.
    """
    model = origin if isinstance(origin, Model) else Ising(origin, beta=0)
    dataset = describe(model) if model is origin else describe_graph(model.graph)
    chains, draws = spins.shape[:2]
    grids = spins.reshape(chains, draws, *model.graph.shape)
    dataset["spins"] = xr.Variable(SAMPLE_DIMS + model.graph.dims, grids, encoding=COMPRESSED)
    for name in ("energy", "magnetization") if model is origin else ("magnetization",):
        dataset[name] = (SAMPLE_DIMS, measured[name] if measured else getattr(model, name)(grids))
    dataset["weight"] = (SAMPLE_DIMS, np.full((chains, draws), 1 / (chains * draws)))
    return dataset.assign_attrs(store.stamp("samples"))


def with_verdict(dataset: xr.Dataset, faults: list[str]) -> xr.Dataset:
    """Add `converged`, and give the `faults` that were found as the attribute `reason`."""
    reason = {"reason": "; ".join(faults)}
    return dataset.assign(converged=((), not faults, reason)).assign_attrs(reason)
