"""Stubs generated from protos/netkiln/v1 by `make protos`."""
