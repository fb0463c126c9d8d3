"""`notebook_launcher`, and the processes that it starts."""
