"""The workers: Celery consumers that run each job in a process of its own."""
