"""Prints the JSON report of `make gpu-check` as the tables of the docs. Usage: gpu_report PATH"""

import json
import sys
from pathlib import Path

from cusvm_plates.engine.devices._cost_model import COSTS

from benchmarks.report import format_seconds, format_table

MIN_KERNEL_FRACTION = 0.02  # of a call's time, for a kernel to be listed
TILE_KERNELS = ("compute_products", "fill_rows", "compute_subproblem_matrices")
COMBINE_KERNELS = ("partition_working_sets", "combine_directions")


def format_times(result):
    if not result:
        return ""
    return (
        result.get("error")
        or f"{format_seconds(result['fit'])} / {format_seconds(result['predict'])}"
    )


def tabulate_timings(workloads):
    for name, results in workloads.items():
        timings = {library: result for library, result in results.items() if library != "profile"}
        finished = {library: r for library, r in timings.items() if r and "error" not in r}
        row = {"workload": name}
        if finished:
            row["size"] = "{:,} × {:,}".format(*next(iter(finished.values()))["shape"])
        row |= {f"{library}: fit / predict": format_times(r) for library, r in timings.items()}
        if {"auto", "cpu", "cuda"} <= finished.keys():
            best_seconds = min(finished["cpu"]["fit"], finished["cuda"]["fit"])
            row["auto's device"] = finished["auto"]["device"]
            row["auto over the better"] = f"{finished['auto']['fit'] / best_seconds:.2f}x"
            row["agreement"] = f"{finished['cpu']['agreement']:.2%}"
        yield row


def tabulate_profiles(profiles):
    for name, profile in profiles.items():
        for call in ("fit", "predict"):
            total, kernels = profile[call]["seconds"], profile[call]["kernels"]
            listed = [
                f"{kernel} {format_seconds(time)} ({count})"
                for kernel, (time, count) in sorted(kernels.items(), key=lambda item: -item[1][0])
                if time >= MIN_KERNEL_FRACTION * total
            ]
            host_seconds = total - sum(time for time, _ in kernels.values())
            yield {
                "workload": f"{name} {call}",
                "total": format_seconds(total),
                "host, with the GPU idle": format_seconds(host_seconds),
                "kernels (launches)": ", ".join(listed),
            }


def get_constants(report, profiles):
    """Adds the constants that the first fit and the profile of cod_rna show."""
    constants = dict(report.get("constants", {}))
    constants.pop("error", None)
    measured = {}
    if isinstance(report.get("start_seconds"), float):
        measured["gpu_start_seconds"] = report["start_seconds"]
    if "cod_rna" in profiles:
        kernels = profiles["cod_rna"]["fit"]["kernels"]
        iteration_count = kernels["solve_subproblem"][1]
        excluded = (*TILE_KERNELS, *COMBINE_KERNELS, "solve_subproblem")
        for constant, names in {
            "gpu_iteration_seconds": [name for name in kernels if name not in excluded],
            "gpu_combine_seconds": COMBINE_KERNELS,
        }.items():
            measured[constant] = sum(kernels[name][0] for name in names) / iteration_count
    return constants | {
        name: {"assumed": getattr(COSTS, name), "measured": value}
        for name, value in measured.items()
    }


def format_report(report):
    workloads = report.get("workloads", {})
    profiles = {
        name: results["profile"]
        for name, results in workloads.items()
        if "fit" in results.get("profile", {})
    }
    tables = {
        "Warm fit and first prediction": list(tabulate_timings(workloads)),
        "Profiles": list(tabulate_profiles(profiles)),
        "The cost model's constants": [
            {"constant": name} | {column: f"{value:.2g}" for column, value in values.items()}
            for name, values in get_constants(report, profiles).items()
        ],
        "Steps": [
            {
                "step": title,
                "result": step["error"] or "passed",
                "time": format_seconds(step["seconds"]),
            }
            for title, step in report["steps"].items()
        ],
    }
    sections = [f"## {title}\n\n{format_table(rows)}" for title, rows in tables.items() if rows]
    sections += [
        "\n".join([f"## {title} failed\n\n```", *step["output"], "```"])
        for title, step in report["steps"].items()
        if not step["passed"]
    ]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(format_report(json.loads(Path(sys.argv[1]).read_text())))
