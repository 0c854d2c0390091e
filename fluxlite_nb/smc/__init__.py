"""The one driver, with resampling, planning and checks. Paths and workers hide the rest."""
