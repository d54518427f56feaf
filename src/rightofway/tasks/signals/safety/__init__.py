"""The layers between a controller's requests and the signal heads."""
