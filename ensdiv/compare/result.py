"""What `compare` returns, with what a notebook wants of it."""

from functools import cached_property

import pyarrow as pa

from ensdiv.analysis import comparison
from ensdiv.report import page, tables
from ensdiv.storage.paths import verbatim


class Comparison(comparison.Comparison):
    """Its tables go to pandas with `.to_pandas()`, and to Polars with `polars.from_arrow`."""

    @cached_property
    def metrics(self) -> pa.Table:
        """The rows of `metrics.csv`."""
        return tables.metrics(self)

    @cached_property
    def checks(self) -> pa.Table:
        """Every check behind the verdict, with the worst ensemble's worst first."""
        return tables.checks(self)

    @cached_property
    def newly_wrong(self) -> pa.Table:
        """The images that a subject gets wrong in a variant, and got right in its reference."""
        return tables.newly_wrong(self)

    def _repr_html_(self) -> str:
        with verbatim(self.limits.wording):
            return page.first_screen(self)
