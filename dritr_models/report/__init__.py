"""Results for people: plain text, plots and the HTML report."""
