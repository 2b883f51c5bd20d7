"""Any input to a `Panel`, a `History` or `Images`, and the checks of targets."""
