"""What a fit is worth: its intervals, its residuals, and the words and plots for both."""
