"""The manifest and result schemas, read and written."""
