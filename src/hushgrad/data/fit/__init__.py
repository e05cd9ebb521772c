"""Whether a table fits a study, the other files of a run, or a model; and what would mend it."""
