"""The PCA model: backends, detection, preprocessing, storage and the estimator."""
