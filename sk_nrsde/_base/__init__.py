"""What all estimators share: parameters, the one fit, saving, and both libraries' adapters."""
