"""The control tasks. Each has its own sensing, safety layer and controllers."""
