"""K-means: model files, seeded data and the training benchmark."""
