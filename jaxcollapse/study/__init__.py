"""The driver: it cuts seeds into chunks, runs them on devices, and merges and stores summaries."""
