"""What a rule is worth: values, intervals, worst-case curves and diagnostics."""
