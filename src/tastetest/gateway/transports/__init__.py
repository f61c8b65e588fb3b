"""For each HTTP library: where its requests are caught, and how they are sent and answered."""
