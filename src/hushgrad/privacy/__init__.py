"""The two-set sampler and its calibration, accounting, and the ledger."""
