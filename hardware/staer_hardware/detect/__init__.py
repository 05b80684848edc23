"""The detector, which finds events in an endless stream and answers once for each."""
