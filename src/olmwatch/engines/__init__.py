"""Page to PageResult: one module for each model, behind the protocol in `protocol`."""
