"""Everything that only makes a frozen network faster."""
