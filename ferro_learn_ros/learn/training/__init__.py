"""Ways to train weights: on rows of data, on rollouts, sparsely, and by gradient descent."""
