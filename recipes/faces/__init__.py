"""The data of the bundled model `face`."""
