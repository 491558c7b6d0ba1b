"""From labelled inputs to checked fields: dim roles, alignment, grids and terms."""
