"""The data model of signal programs, and their reader."""
