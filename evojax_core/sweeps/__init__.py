"""Many runs at once: designs, scheduling, the folder that saves them, and clusters."""
