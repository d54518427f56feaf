"""Lane changing, after SUMO's LC2013."""
