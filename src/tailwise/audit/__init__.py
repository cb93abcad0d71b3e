"""Looking data and models over: `inspect`, copies and look-alikes, `review` and `find`."""
