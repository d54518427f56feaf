"""Task-independent runtime assurance: the monitor, the supervisor and the falsifier."""
