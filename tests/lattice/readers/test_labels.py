import networkx as nx
import numpy as np
import pandas as pd
import pytest

import lattice

SPINS = np.random.default_rng(0).choice([-1, 1], (20, 12))
LINE = lattice.Graph([(0, 1), (1, 2)], 3)


@pytest.mark.parametrize(
    "labels",
    [
        [f"x[{i}]" for i in range(12)],
        [f"site {i}" for i in range(12)],
        [f"x[{i}][{j}]" for i in (2, 10) for j in range(6, 12)],
        [f"{letter}{i}" for letter in "ab" for i in range(6, 12)],
    ],
)
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("comment", ["", "# "])
def test_models_and_samples_share_one_order(labels, separator, comment, tmp_path):
    shuffled = np.random.default_rng(1).permutation(labels).tolist()
    fields = {label: float(labels.index(label)) for label in shuffled}
    graph = nx.empty_graph(shuffled)
    nx.set_node_attributes(graph, fields, "field")
    model = lattice.from_networkx(graph, 1)
    assert model.field.tolist() == list(range(12))
    assert (-lattice.from_dimod(fields, {}, beta=1).field).tolist() == list(range(12))

    frame, path = pd.DataFrame(SPINS, columns=labels)[shuffled], tmp_path / "spins.csv"
    path.write_text(comment + frame.to_csv(sep=separator, index=False))
    for samples in (lattice.as_samples(frame, model), lattice.read_samples(path, model)):
        np.testing.assert_array_equal(samples.spins[0], SPINS)


@pytest.mark.parametrize("labels", [[-10, 2, 10], [("q2", 5), ("q10", 1), ("q10", 3)]])
def test_labels_need_be_no_text(labels):
    model = lattice.from_dimod({labels[2]: -2, labels[0]: 0, labels[1]: -1}, {}, beta=1)
    assert model.field.tolist() == [0, 1, 2]
    frame = pd.DataFrame({labels[site]: SPINS[:, site] for site in (2, 0, 1)})
    np.testing.assert_array_equal(lattice.as_samples(frame, model).spins[0], SPINS[:, :3])


def test_names_without_numbers_keep_their_places_on_a_lattice_and_are_ambiguous_elsewhere():
    frame = pd.DataFrame(SPINS[:, :3], columns=["west", "centre", "east"])
    np.testing.assert_array_equal(lattice.as_samples(frame, lattice.chain(3)).spins[0], frame)
    with pytest.raises(ValueError, match="'west', by its place, or 'centre'"):
        lattice.as_samples(frame, LINE)
    frame = frame.sort_index(axis=1)
    np.testing.assert_array_equal(lattice.as_samples(frame, LINE).spins[0], frame)


def test_energies_and_counts_are_never_taken_for_spins(tmp_path):
    frame = pd.DataFrame({"a": [1, -1], "energy": [-1, 1], "num_occurrences": [1, 1]})
    frame.to_csv(tmp_path / "set.csv", index=False)
    with pytest.raises(ValueError, match="'energy' holds no spins"):
        lattice.as_samples(frame, LINE)
    with pytest.raises(ValueError, match=r"set\.csv: the column 'energy'"):
        lattice.read_samples(tmp_path / "set.csv", LINE)
