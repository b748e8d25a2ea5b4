"""The sentences, tables and plots that both the report and `export --runs` contain."""

from dataclasses import dataclass
from pathlib import Path

from catalog.errors import PneumoError
from catalog.identity import require_same_study
from catalog.locations import Location, read_location
from catalog.reporting import audit_tables, mask_plots, result_plots
from catalog.reporting.audit import Audit, audit
from catalog.reporting.methods import Methods, describe_methods
from catalog.reporting.plots import ForestPlot, HeatMap, LinePlot, Plot
from catalog.reporting.results import RunResults, assemble_results
from catalog.reporting.tables import Table, build_baseline_table
from catalog.runs import Runs
from catalog.study import Study


@dataclass(frozen=True)
class RunContent:
    results: RunResults
    forest_plot: ForestPlot
    line_plots: list[LinePlot]
    locations: dict[str, Location]
    """For the variants that `pneumotrain locate` has mapped, with the lead variant first."""
    location_maps: dict[str, HeatMap]
    methods: Methods


@dataclass(frozen=True)
class Content:
    audit: Audit
    run: RunContent | None
    tables: dict[str, Table]
    """The tables that have rows, by name."""
    density_maps: list[HeatMap]
    box_distributions: list[LinePlot]

    def list_plots(self) -> list[Plot]:
        plots: list[Plot] = [*self.density_maps, *self.box_distributions]
        if run := self.run:
            return [run.forest_plot, *run.line_plots, *run.location_maps.values(), *plots]
        return plots


def assemble_content(study: Study, runs: str | Path | Runs | None, by: str | None) -> Content:
    """Audit `study`, and analyse `runs` adjusted for column `by`.

    Raises:
        PneumoError: The study is damaged, `runs` is from another study, or `by` lacks `runs`.
    """
    if runs is None and by is not None:
        raise PneumoError(f"--by {by} adjusts a run's results. Give --runs too, or leave out --by.")
    if runs is not None:
        runs = Runs.open(runs)
        require_same_study(study, runs, "Give the study that was used for these runs.")
    results = None if runs is None else assemble_results(runs, by)
    audited = audit(study)
    tables = [
        audit_tables.build_variant_table(audited.figures),
        audit_tables.build_leakage_table(audited.figures),
        audit_tables.build_likeness_table(audited.figures),
        audit_tables.build_fold_table(audited.figures, study.info),
        build_baseline_table(audited.figures["baselines"]),
        *(results.tables if results else ()),
    ]
    return Content(
        audit=audited,
        run=_assemble_run(study, runs, results, audited) if runs and results else None,
        tables={table.name: table for table in tables if table},
        density_maps=mask_plots.build_density_maps(study),
        box_distributions=mask_plots.build_box_distributions(study),
    )


def _assemble_run(study: Study, runs: Runs, results: RunResults, audited: Audit) -> RunContent:
    figures = results.figures
    hidden_shares = {
        name: variant["coverage"]["hidden_share"]
        for name, variant in audited.figures["variants"].items()
    }
    line_plots = [
        result_plots.build_roc_plot(figures, results.scores),
        result_plots.build_hidden_share_plot(figures, hidden_shares),
    ]
    names = sorted(figures, key=lambda name: name != results.lead_variant)
    locations = {name: location for name in names if (location := read_location(runs, name))}
    return RunContent(
        results=results,
        forest_plot=result_plots.build_forest_plot(figures),
        line_plots=[plot for plot in line_plots if plot],
        locations=locations,
        location_maps={
            n: result_plots.build_location_map(n, item) for n, item in locations.items()
        },
        methods=describe_methods(study, runs, results, audited.figures),
    )
