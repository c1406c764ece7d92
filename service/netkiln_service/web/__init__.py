"""The HTTP port: REST inference, the JSON gateway to the gRPC services, metrics and the dashboard."""
