"""Linear regression. Every form tracks ŵ − w*, so a large w* costs no precision."""
