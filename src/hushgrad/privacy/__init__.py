"""The two-set sampler, its calibration, the ledger and the audit."""
