"""From a trial to a tree: its problem, its size, and the rule that is printed."""
