"""The driving task: an ambulance must reach a target through traffic, quickly and safely."""

UNSIGNED_ROW_INDICES = True  # no kernel in this package indexes a table from its end
