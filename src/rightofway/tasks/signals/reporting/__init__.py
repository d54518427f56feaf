"""The signal task's tables, charts and exports."""
