"""From results to tables, plots and a verdict."""
