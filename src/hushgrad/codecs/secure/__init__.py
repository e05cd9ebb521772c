"""Codecs whose payloads add up under masks that cancel: `Secure` and `SecureDP`."""
