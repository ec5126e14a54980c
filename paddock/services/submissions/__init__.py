"""What applies to a submission of either track."""
