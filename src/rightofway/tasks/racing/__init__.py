"""DeepRacer: a small car on a closed track, with reward functions in AWS's format."""
