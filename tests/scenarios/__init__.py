"""Black-box tests with real processes: a folder for each promise that the product makes."""
