"""Change tests on the filter's residuals, which give the regime and the faults."""
