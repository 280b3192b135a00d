"""Neural models: one optax trainer, and for each kind of data a model and a network.

Only the trainer and the networks import equinox, and they are imported when a run starts.
"""
