"""Whether a fit meets its counts as well as their own noise allows."""

from collections.abc import Iterator

from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.results.facts import Fit

_CHANCE = 1e-4  # of a false alarm
_EXCESS = 1.5  # a lower ratio of variances hardly changes an error bar, however sure it is


def beyond_shot_noise(fit: Fit, left: float) -> Iterator[Diagnostic]:
    """Pearson's test. `left` is the share of the degrees of freedom that the fit has not used."""
    from scipy.special import chdtri

    freedom = max(left * fit.counts_tested, 1)
    if fit.chi_squared > max(chdtri(freedom, _CHANCE), _EXCESS * freedom):
        yield (
            Diagnostic(
                "beyond_shot_noise",
                "the fit misses the counts by more than their noise: chi-squared is "
                f"{fit.chi_squared:,.0f} for about {freedom:,.0f} degrees of freedom, which no "
                "error bar allows for. The rank may be too low, the source may have drifted or "
                "differ between sites, or a readout or an exposure may be missing.",
            )
        )
