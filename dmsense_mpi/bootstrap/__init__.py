"""`uncertainty`: fits of resampled data after the fit itself, and the error bars from them."""
