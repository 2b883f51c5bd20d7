"""Pickles of `from_long`'s tables name `ragged`, so that module stays here."""
