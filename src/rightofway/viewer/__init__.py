"""A local web page that runs a controller in SUMO and lets the user perturb the traffic."""
