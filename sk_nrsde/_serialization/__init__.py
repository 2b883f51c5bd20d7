"""Between a fitted state and the tree of JSON values and arrays that files and pickles hold."""
