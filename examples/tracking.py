"""The command line and the local MLflow store of the examples that use Baton from Python."""

import argparse
import os
from pathlib import Path


def options_of(purpose: str, steps: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("--out", required=True)
    parser.add_argument("--steps", type=int, default=steps)
    return parser.parse_args()


def log_to_mlflow(out: str) -> None:
    os.environ["MLFLOW_TRACKING_URI"] = Path(out, "mlruns").absolute().as_uri()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def print_logged(*metrics: str) -> None:
    import mlflow

    run = mlflow.last_active_run().info.run_id
    for metric in metrics:
        history = mlflow.MlflowClient().get_metric_history(run, metric)
        print(f"{metric} in MLflow:", *(f"{entry.value:.3f}" for entry in history))
