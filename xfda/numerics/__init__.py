"""Arrays in, arrays out: work on the last axes, batch over the rest."""
