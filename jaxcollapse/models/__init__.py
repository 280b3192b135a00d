"""The model families. Each turns its parameters into a `Form` that the loop can run."""
