"""The gRPC servicers, which every transport shares. Each converts a request, calls the logic and converts the reply."""
