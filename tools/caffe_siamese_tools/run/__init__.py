"""A run: its options, the settings chosen from them and the data, and the folder that stores it."""
