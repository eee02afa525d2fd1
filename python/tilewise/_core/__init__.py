"""Arrays, arguments and the attention call. It imports only `_native`."""
