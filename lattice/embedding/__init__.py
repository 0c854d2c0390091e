"""Place the sites of a graph on a lattice so that every edge is a bond, by a heuristic.

The problem is NP-complete, but a lattice that lacks only some of its bonds is nearly rigid.
`growth` fixes the rigid part on the infinite lattice, `framing` finds the periods and the finite
lattice that holds it, and `settling` fits the loose sites into the gaps.
"""
