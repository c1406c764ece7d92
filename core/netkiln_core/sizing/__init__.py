"""The shapes and costs of networks, worked out without building them."""
