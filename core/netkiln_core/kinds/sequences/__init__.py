"""Models that write a text for each text, sound, image or video, or that classify the last three."""
