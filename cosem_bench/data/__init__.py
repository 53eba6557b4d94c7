"""Frames and flights: dataset readers, cameras, motion and synthetic scenes."""
