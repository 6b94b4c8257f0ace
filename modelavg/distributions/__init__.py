"""A row's distribution, written once, and the wrappers that take one and return one."""
