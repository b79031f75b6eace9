"""Users' data, checked and cut into batches without ever being copied whole."""
