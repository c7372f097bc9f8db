"""From the user's tables and files to validated arrays, and the rule that reads new tables."""
