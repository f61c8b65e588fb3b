"""The page's data for the list of runs. `static/runs.js` draws it."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...analysis.usage import Cost
from ..blocks import price_text
from ..listing import listed_run


def runs_data(paths: Mapping[str, Path]) -> list[dict[str, Any]]:
    """Oldest first, each under the name that it has in `paths`."""
    runs = [(name, listed_run(path)) for name, path in paths.items()]
    runs.sort(key=lambda item: (item[1].written, item[1].path.stat().st_mtime_ns))
    return [
        {
            "name": name,
            "written": f"{run.written:%Y-%m-%d %H:%M}",
            "eval": run.eval,
            "model": run.model,
            "prompt": run.prompt,
            "settings": [f"{setting}={value}" for setting, value in run.settings.items()],
            "dataset": run.dataset,
            "datasetHash": run.dataset_hash,
            "rows": run.rows,
            "errors": run.errors,
            "cost": run.cost_per_thousand,
            "costText": ""
            if run.cost_per_thousand is None
            else price_text(Cost(run.cost_per_thousand, run.cost_is_partial)),
            "scores": list(map(asdict, run.scores)),
            "stopped": run.stopped,
            "problem": run.problem,
        }
        for name, run in runs
    ]
