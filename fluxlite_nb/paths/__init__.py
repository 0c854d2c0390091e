"""The families of distributions that lead from noise to a target."""
