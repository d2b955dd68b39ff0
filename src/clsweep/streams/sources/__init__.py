"""Readers that turn data as people keep it into uint8 images and labels."""
