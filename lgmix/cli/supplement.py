"""`make supplement`: the five studies and their reports in one process, which starts one cluster for all."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lgmix.cli.workers import add_worker_options, check_worker_options, open_client
from lgmix.display.processes import drawing_elsewhere
from lgmix.errors import LgmixError
from lgmix.report.study_page import write_study_report
from lgmix.studies.anderlucci2015 import STUDIES


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run or resume the studies of Anderlucci and Viroli (2015).")
    parser.add_argument("--out", type=Path, default=Path("results"), help="holds a folder per study")
    parser.add_argument("--replications", type=int, help="per condition (default: 100)")
    add_worker_options(parser)
    given = parser.parse_args(argv)
    try:
        check_worker_options(given)
        with drawing_elsewhere(), open_client(given) as client:
            for name, study in STUDIES.items():
                study.run(given.out / name, client, given.replications)
                print(f"Report: {write_study_report(given.out / name)}", flush=True)
    except (LgmixError, OSError) as error:
        sys.exit(f"lgmix: {error}")
    except KeyboardInterrupt:
        sys.exit(f"\nlgmix: Interrupted. Finished blocks are kept in {given.out}: run again to resume.")


if __name__ == "__main__":
    main()
