"""Renders a study's results as one offline HTML page. The viewer reuses its assets."""
