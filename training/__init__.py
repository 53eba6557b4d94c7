"""Training and scoring of the demo weights. This is not part of the installed package."""
