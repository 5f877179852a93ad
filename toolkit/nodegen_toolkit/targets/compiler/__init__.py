"""The compiler that is derived from what a device's instructions do."""
