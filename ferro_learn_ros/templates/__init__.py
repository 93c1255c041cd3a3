"""Ready-made systems."""
