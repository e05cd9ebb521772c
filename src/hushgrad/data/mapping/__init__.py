"""From the columns of a site's file to those of a study: the site map, and derived columns."""
