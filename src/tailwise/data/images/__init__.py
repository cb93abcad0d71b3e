"""From a file or an array to 8-bit pixels, with the fingerprints by which an image is known again."""
