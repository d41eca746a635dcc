"""What a job depends on, so that no checkpoint is stale and no two ranks differ unnoticed."""
