"""The coordinator and the site. They run any analysis, and know none."""
