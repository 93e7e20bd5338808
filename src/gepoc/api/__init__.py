"""The commands as Python functions, which `gepoc` exports."""
