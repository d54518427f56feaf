"""Loading of SUMO scenarios into tables, and builders that generate scenarios."""
