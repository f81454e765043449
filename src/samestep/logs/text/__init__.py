"""The general reader, for text that no named format matches."""
