"""What model files and pickles hold: a tree of JSON values and arrays, and its migrations."""
