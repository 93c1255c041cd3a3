"""Pages and plots: each report is one HTML file that needs no network."""
