"""Statistical inference after a fit: intervals, identifiability and tests of the residuals."""
