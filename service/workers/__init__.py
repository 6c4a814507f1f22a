"""One server as several processes: a supervisor, and workers that each run the app."""
