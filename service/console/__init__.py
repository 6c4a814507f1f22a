"""The console at `/`: its files, the API viewer at `/docs`, and the routes that only it needs."""
