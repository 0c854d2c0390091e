"""`python -m fluxlite_nb` is the `fluxlite` command."""

from .cli import main

if __name__ == "__main__":
    main()
