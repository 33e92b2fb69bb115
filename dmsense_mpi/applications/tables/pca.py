"""The joint principal components of the sites' tables, from sums over their rows.

They are those of the expected correlation matrix. A sound entry counts as it was measured, and a
hole or a fault with its mean and covariance under the fit. Without any, this is plain PCA.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from dmsense_mpi.applications.tables.answers import SiteFit
from dmsense_mpi.applications.tables.at_sites import RowsAtSites
from dmsense_mpi.applications.tables.directions import leading_axes, orthonormal, signs_of
from dmsense_mpi.applications.tables.elimination import Elimination
from dmsense_mpi.applications.tables.holding import Eliminated
from dmsense_mpi.applications.tables.samples import Samples, Sheet, feature_key
from dmsense_mpi.arrays import CHUNK, TINY, Array, slices
from dmsense_mpi.engine.procedure import SetUp, SiteTables
from dmsense_mpi.errors import Diagnostic, InputError, listed
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.headings import plain
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.ids import id_of
from dmsense_mpi.results import result
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.results.posterior import unpacked
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes, table_nodes, table_of
from dmsense_mpi.sensing.totals import Extent

_SPARE, _PASSES, _SETTLED = 20, 50, 1e-12  # further vectors of the subspace iteration, and its end
_CONSTANT = 1e-12  # a feature's standard deviation, as a share of its mean
_OCTAVES = 12  # of the distance from its mean, from 2 standard deviations up
_SEVERAL, _RARE = 3, 0.01  # so many faults in a feature, and such a share, are no mere slips

_FEWEST = 10  # values of a feature at a site, for their spread to tell anything
_UNLIKE, _APART = 5.0, 6.0  # a ratio of spreads, and a distance of centres in the larger one


class Analysis(RowsAtSites):
    def assemble(
        self, plan: Plan, shares: list[Measurements], extents: list[Extent], membership: Membership
    ) -> SetUp:
        if not all(isinstance(share, Samples) for share in shares):
            raise InputError("operator: table needs a table from every agent, be it of no rows.")
        self._sheets = [cast(Samples, share).sheet for share in shares]
        plan, totals, holding = super().assemble(plan, shares, extents, membership)
        told = self.team.collect([_centres_and_spreads(sheet) for sheet in self._sheets])
        warnings = (*_lookalikes(totals.nodes.sides[1].names), *_unlike(plan, told)) if told else ()
        return SetUp(plan, totals._replace(warnings=(*totals.warnings, *warnings)), holding)

    def common(
        self,
        plan: Plan,
        extents: list[Extent],
        rows: Sequence[list[str]],
        columns: Sequence[list[str]],
    ) -> Nodes:
        """The features keep the order and the spelling of the first site that has them."""
        spellings: dict[str, str] = {}
        for name in (name for own in columns for name in own):
            spellings.setdefault(feature_key(name), name)
        samples = table_nodes("auto", [{name for own in rows for name in own}, ()], 0).sides[0]
        return table_of(samples, Nodes(len(spellings), tuple(spellings.values())))

    def places_of(self, names: list[str], columns: Nodes) -> Array:
        keyed = columns._replace(names=tuple(map(feature_key, columns.names)))
        return keyed.rows_of(map(feature_key, names))

    def analysed(
        self, holding: Eliminated, fits: list[SiteFit], mix: Mix, own: SiteTables
    ) -> Answers:
        table, columns = _Filled(holding, fits, mix), holding.totals.nodes.sides[1]
        named, live = holding.plan.experiment.solver.rank, fits[0].means.shape[1] - 2
        count = min(named if isinstance(named, int) else max(live, 1), max(table.varying.sum(), 1))
        rng = stream(holding.plan.experiment.seed, "components")
        variances, axes = table.components(count, rng)
        headings = [f"pc{n}" for n in range(1, count + 1)]
        for sheet, fit, scores in zip(self._sheets, fits, table.times(axes), strict=True):
            scores = scores[np.argsort(fit.own.sequence)]
            places = self.places_of([*map(id_of, sheet.features)], columns)
            imputed = dict(sheet.columns)
            for name, place in zip(sheet.features, places, strict=True):
                expected = fit.means @ table.vectors[place] + table.means[place]
                imputed[name] = np.where(np.isnan(imputed[name]), expected, imputed[name])
            scored = {"name": sheet.names} | dict(zip(headings, scores.T, strict=True))
            own[fit.site.number] |= {result.IMPUTED: imputed, result.SCORES: scored}
        names = np.array(columns.names, object)
        components = {"name": names, "mean": table.means, "scale": table.scales}
        tables = {result.COMPONENTS: components | dict(zip(headings, axes.T, strict=True))}
        for each in own.values():
            each |= tables
        shares = variances / max(table.varying.sum(), 1)
        values = {"explained_variance_ratio": shares.tolist(), "noise": None}
        return Answers(values, tables, _set_aside(table, columns.names))


class _Filled:
    """The centred table X V^T + E, where E holds the residuals of the sound entries."""

    def __init__(self, holding: Eliminated, fits: list[SiteFit], mix: Mix) -> None:
        problem, posterior = holding.problem, fits[0].common.posterior
        assert posterior
        self._problem, self._mix, self._height = problem, mix, problem.height
        self._rows = [fit.means[fit.own.sequence] for fit in fits]
        self._spreads = [fit.spreads[fit.own.sequence] for fit in fits]
        sound = _without_faults(problem, mix, [1.0 - fit.outlying for fit in fits])
        self.faults = problem.by_column(mix, [1 - own for own in sound])
        residuals = [own * fit.residuals for own, fit in zip(sound, fits, strict=True)]
        self._sound, self._residuals = problem.matrix(mix, sound), problem.matrix(mix, residuals)

        size, vectors = posterior.columns.shape[1], posterior.columns[:-1].copy()
        gram, by_row = self._over_rows(self._rows), self._residuals.transposed_times(self._rows)
        shifts = (vectors @ gram[-1] + by_row[:, -1]) / self._height  # the last of each x is 1
        vectors[:, -1] -= shifts
        counts, centres, deviations = _moments(problem, mix, sound)
        self.varying = deviations > _CONSTANT * np.abs(centres)
        self.counts, self.vectors = counts, self.varying[:, None] * vectors
        self.means = np.where(self.varying, posterior.centres[:-1] + shifts, centres)
        self.means[counts == 0] = np.nan

        own = [s.portions @ each for s, each in zip(problem.sites, self._spreads, strict=True)]
        holes = mix.total(np.array(own))[0] - self._sound.transposed_times(self._spreads)
        self._noise = (self._height - counts).clip(0) * posterior.noise[:-1]
        unknown = np.einsum("ja,jab,jb->j", vectors, unpacked(holes, size), vectors)
        self._unknown = unknown.clip(0) * (self._noise > 0)
        squares = np.vecdot(vectors @ gram + 2 * by_row, vectors) + self._unknown + self._noise
        squares += problem.by_column(mix, [each**2 for each in residuals])
        self.scales = np.where(self.varying, np.sqrt(squares.clip(0) / self._height), 1)
        self._inverse = (self.varying / self.scales)[:, None]

    def times(self, block: Array) -> list[Array]:
        """Each site's rows of the standardized table, times this."""
        block = self._inverse * block
        pairs = zip(self._rows, self._residuals.times(block), strict=True)
        return [rows @ (self.vectors.T @ block) + rest for rows, rest in pairs]

    def components(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The largest eigenvalues, and their vectors.

        The subspace is found without the covariances between holes, which cost the most.
        """
        width = len(self.vectors)
        image = rng.standard_normal((width, min(2 * count + _SPARE, width)))
        before = np.zeros(count)
        for _ in range(_PASSES):
            basis = orthonormal(image)
            filled, scaled = self._covariance_times(basis), self._inverse * basis
            image = filled + self._inverse * self._unknown[:, None] * scaled
            values = leading_axes(basis.T @ image)[0][:count]
            if basis.shape[1] == width or np.abs(values - before).max() <= _SETTLED * values[0]:
                break
            before = values
        if self._noise.any():
            image = filled + self._inverse * np.column_stack([*map(self._holes_times, scaled.T)])
        values, turn = leading_axes(basis.T @ image)
        axes = self.varying[:, None] * basis @ turn[:, :count]
        return values[:count] / self._height, axes * signs_of(axes)

    def _covariance_times(self, block: Array) -> Array:
        """C B times the number of rows, where C counts a hole by its mean and its noise alone."""
        rows = self.times(block)
        image = self.vectors @ self._over_rows(rows) + self._residuals.transposed_times(rows)
        return self._inverse * (image + self._noise[:, None] * self._inverse * block)

    def _holes_times(self, vector: Array) -> Array:
        """The sum over rows of M V S V^T M, where S is a row's spread and M marks its holes."""
        weighted, size = self.vectors * vector[:, None], self.vectors.shape[1]
        rows = [weighted.sum(axis=0) - own for own in self._sound.times(weighted)]
        for own, spreads in zip(rows, self._spreads, strict=True):
            for chunk in slices(len(own), CHUNK):
                own[chunk] = np.einsum("iab,ib->ia", unpacked(spreads[chunk], size), own[chunk])
        in_holes = self._over_rows(rows)[-1] - self._sound.transposed_times(rows)
        return np.vecdot(self.vectors, in_holes)

    def _over_rows(self, blocks: Sequence[Array]) -> Array:
        """X^T B."""
        parts = zip(self._rows, self._problem.sites, blocks, strict=True)
        return self._mix.total(np.array([x.T * site.portions @ b for x, site, b in parts]))[0]


def _moments(problem: Elimination, mix: Mix, kept: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Each column's count, mean and standard deviation, of the entries that are `kept`."""
    counts = problem.by_column(mix, kept)
    means, squares = problem.about_means(mix, kept, counts.clip(1))
    return counts, means, np.sqrt(squares / counts.clip(1))


def _without_faults(problem: Elimination, mix: Mix, sound: Sequence[Array]) -> list[Array]:
    """The `sound` entries, and those outliers of the fit that are only the tail of their feature.

    A tail thins out: each doubling of the distance has some entries, and no more than the last.
    """
    _, means, deviations = _moments(problem, mix, sound)
    octaves, counts = [], np.zeros((len(sound), problem.dimension, _OCTAVES))
    for site, own in zip(problem.sites, counts, strict=True):
        away = np.abs(site.values - means[site.columns]) / (deviations[site.columns] + TINY)
        octaves.append(np.log2(away.clip(2, 2**_OCTAVES)).astype(int) - 1)
        np.add.at(own, (site.columns, octaves[-1]), away >= 2)
    totals = mix.total(counts)[0]
    tail = np.logical_and.accumulate((np.diff(totals, prepend=np.inf) <= 0) & (totals > 0), axis=1)
    tail[:, 0] = True
    triples = zip(problem.sites, sound, octaves, strict=True)
    return [np.maximum(own, tail[site.columns, octave]) for site, own, octave in triples]


def _set_aside(table: _Filled, names: Sequence[str]) -> list[Diagnostic]:
    shares = table.faults / (table.faults + table.counts).clip(1)
    many = np.flatnonzero((table.faults >= _SEVERAL) & (shares > _RARE)).tolist()
    warning = Diagnostic(
        "many_outliers",
        "the components leave out values that are far from the rest: "
        f"{listed([f'{shares[j]:.0%} of {names[j]}' for j in many])}. Each site lists them in "
        "outliers.csv. If they are real, take logarithms, or set solver.loss: squared.",
    )
    return [warning] if many else []


class _Level(NamedTuple):
    centre: float
    spread: float


def _centres_and_spreads(sheet: Sheet) -> dict[str, _Level]:
    """Means over a feature's values, with the tenth at either end drawn in."""
    levels = {}
    for name in sheet.features:
        values = sheet.columns[name][~np.isnan(sheet.columns[name])]
        if len(values) >= _FEWEST and np.ptp(np.quantile(values, [0.25, 0.75])):
            values = values.clip(*np.quantile(values, [0.1, 0.9]))
            levels[feature_key(name)] = _Level(float(values.mean()), float(values.std()))
    return levels


def _unlike(plan: Plan, sites: list[dict[str, _Level]]) -> Iterator[Diagnostic]:
    """A warning of features that one site seems to record in other units."""
    found = []
    for name in dict.fromkeys(name for site in sites for name in site):
        levels = {agent: site[name] for agent, site in enumerate(sites) if name in site}
        usual = sorted(levels.values(), key=lambda level: level.spread)[(len(levels) - 1) // 2]
        middle = sorted(level.centre for level in levels.values())[(len(levels) - 1) // 2]
        for agent, (centre, spread) in levels.items():
            low, high = sorted([spread, usual.spread])
            if high > _UNLIKE * low or abs(centre - middle) > _APART * high:
                found.append(f"{name} at {plan.topology.label(agent)}")
    if found:
        yield Diagnostic(
            "feature_differs",
            f"some features have far other values at one site than at the rest: {listed(found)}. "
            "If the units differ, convert them to one. If not, the components will mostly tell "
            "the sites apart.",
        )


def _lookalikes(names: Sequence[str]) -> Iterator[Diagnostic]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault("".join(c for c in plain(name) if c not in " _.-"), []).append(name)
    if alike := [" and ".join(group) for group in groups.values() if group[1:]]:
        yield Diagnostic(
            "similar_names",
            f"these count as different features: {listed(alike)}. If they are one, give it one "
            "name and one unit at all sites.",
        )
