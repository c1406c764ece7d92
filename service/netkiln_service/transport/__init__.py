"""The two gRPC servers that can host the servicers: netkiln's own, `express`, and grpcio's."""
