"""Compares each region's forecast with its target."""

import argparse
import os

import pandas as pd


def report():
    parser = argparse.ArgumentParser()
    parser.add_argument("--margin", type=float, required=True)
    margin = parser.parse_args().margin
    forecast = pd.read_parquet(os.environ["NBP_input_forecast"])
    targets = pd.read_parquet(os.environ["NBP_input_targets"], columns=["region", "target"])
    rows = forecast.merge(targets, on="region")
    rows["on_track"] = rows["forecast"] >= rows["target"] * (1 - margin)
    rows.to_parquet(f"{os.environ['NBP_location']}/report.parquet")
