"""Traffic signals: sensing, then a controller that requests stages, then the interlock."""
