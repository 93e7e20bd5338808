"""The typed schema of the settings, and composing them with Hydra."""
