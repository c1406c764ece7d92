"""What carries gRPC calls to the servicers."""
