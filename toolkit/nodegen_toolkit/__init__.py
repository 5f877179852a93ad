"""What is built on the runtime and the standard ops. Import the part that you need."""
