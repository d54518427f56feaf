"""Converts vehicle detections to the measurements of each approach."""
