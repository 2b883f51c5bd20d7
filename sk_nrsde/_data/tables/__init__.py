"""Tables, arrays and lists of any library, read as rows of (series, time, values)."""
