"""The equations of each cell: one forward step. The tape derives the rest."""
