"""What stands between the images and the network: a fixed backbone with any adapters, or nothing."""
