"""Lane geometry, the road surface raster and routes."""
