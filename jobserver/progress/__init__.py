"""How far a running build has come. All of it but launch.py runs outside the wrapper."""
