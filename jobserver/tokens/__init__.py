"""The GNU make token protocol, and the -j options of its clients."""
