"""The YAML configs, installed as `gepoc.configs`."""
