"""The latent SVM of Felzenszwalb et al.: positives, hard negatives, and the solver."""
