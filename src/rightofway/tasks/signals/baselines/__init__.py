"""The classical signal controllers."""
