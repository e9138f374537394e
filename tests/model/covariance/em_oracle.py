"""The maximum-likelihood Gaussian of incomplete rows, by expectation-maximization."""

import numpy as np


def estimate_by_em(rows, n_iterations=200):
    """Return the mean and the covariance."""
    masks, pattern_indices = np.unique(np.isnan(rows), axis=0, return_inverse=True)
    groups = []
    for index, is_missing in enumerate(masks):
        observed = rows[pattern_indices == index][:, ~is_missing]
        deviations = observed - observed.mean(axis=0)
        groups.append((is_missing, len(observed), observed.mean(axis=0), deviations.T @ deviations))
    mean, covariance = np.nanmean(rows, axis=0), np.diag(np.nanvar(rows, axis=0))
    for _ in range(n_iterations):
        total, products = np.zeros_like(mean), np.zeros_like(covariance)
        for is_missing, count, observed_mean, scatter in groups:
            # Maps the observed deviations of a row to the expected deviations of all features.
            ridge = 1e-10 * np.diag(covariance.diagonal()[~is_missing])  # for duplicate features
            slopes = np.linalg.solve(
                covariance[~is_missing][:, ~is_missing] + ridge, covariance[~is_missing]
            ).T
            shift = slopes @ (observed_mean - mean[~is_missing])
            total += count * shift
            products += slopes @ scatter @ slopes.T + count * np.outer(shift, shift)
            products += count * (covariance - slopes @ covariance[~is_missing])
        step = total / len(rows)
        mean, covariance = (
            mean + step,
            (products + products.T) / 2 / len(rows) - np.outer(step, step),
        )
    return mean, covariance


def compare_covariances(actual, expected):
    """Return the largest error of a correlation, and the largest relative error of a deviation."""
    actual_std, expected_std = np.sqrt(actual.diagonal()), np.sqrt(expected.diagonal())
    errors = actual / np.outer(actual_std, actual_std) - expected / np.outer(
        expected_std, expected_std
    )
    return np.abs(errors).max(), np.abs(actual_std / expected_std - 1).max()
