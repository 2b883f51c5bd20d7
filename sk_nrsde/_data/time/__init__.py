"""Times in any notation, the clocks and calendars that they lie on, and horizons."""
