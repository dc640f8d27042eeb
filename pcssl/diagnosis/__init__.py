"""What is installed, and whether its kernels compute what they should."""
