"""What the service and the workers share. It never imports torch."""
