"""What a sifkit image holds, and the one reader of it."""
