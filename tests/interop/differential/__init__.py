"""Sends the same requests to one Kafka node and one Plait node, and compares the replies."""
