"""The linear SDE that explains a history best."""
