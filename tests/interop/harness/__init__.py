"""Starts clusters and other people's programs, and sees what a cluster really holds."""
