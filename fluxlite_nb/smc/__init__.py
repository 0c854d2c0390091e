"""The one driver, with resampling, planning and checks. It knows no lattice, score or device."""
