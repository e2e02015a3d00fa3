"""A program that ends the MLflow runs on its standard input, whose task could not end them."""

import json
import sys

if __name__ == "__main__":
    from mlflow import MlflowClient

    for run in json.load(sys.stdin):
        client = MlflowClient(run["address"])
        if client.get_run(run["run_id"]).info.status == "RUNNING":
            client.set_terminated(run["run_id"], "KILLED")
