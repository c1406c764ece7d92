"""The kinds of model. Each says how a job is planned, and how inputs become answers and scores."""
