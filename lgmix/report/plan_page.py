"""The report of a sample-size plan."""

from pathlib import Path

from lgmix.report.page import Block, Facts, Figure, Notice, Section, Table, write_page
from lgmix.study.sample_size import SampleSizePlan


def write_plan_report(plan: SampleSizePlan, folder: Path) -> Path:
    summary = plan.summary()
    answer: list[Block] = [
        *map(Notice, summary.notes),
        Figure("chance", plan.drawing, "Bars are 95% Wilson intervals, and the rule is the target."),
        Table(
            "chance", plan.table, "The chance at each size, and the samples by the classes that they chose."
        ),
    ]
    design: list[Block] = [
        Facts(summary.facts),
        Table("population", plan.population.params, "The population's parameters.", rows=30),
        "The intervals cover the simulation's error only. The population is taken as known, and a small "
        "pilot tends to overstate how far apart its classes are.",
    ]
    return write_page(summary.title, [Section("Answer", answer), Section("Design", design)], folder)
