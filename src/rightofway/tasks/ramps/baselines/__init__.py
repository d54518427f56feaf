"""The classical metering laws and their traffic models."""
