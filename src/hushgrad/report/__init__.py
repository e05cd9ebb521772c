"""The report of a study or a simulation, and a site's own."""
