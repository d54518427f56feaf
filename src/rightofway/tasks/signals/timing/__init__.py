"""What a signal program allows, as rules, kernel tables and timing plans."""
