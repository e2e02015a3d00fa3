"""Estimates each region's sales by resampling its orders, with one Ray task for each region."""

import os

import numpy as np
import pandas as pd
import ray


@ray.remote
def median_total(amounts):
    samples = np.random.default_rng(0).choice(amounts, (1000, len(amounts)))
    return float(np.median(samples.sum(axis=1)))


ray.init()
orders = pd.read_parquet(os.environ["NBP_input_orders"])
regions = {name: rows["amount"].to_numpy(float) for name, rows in orders.groupby("region")}
totals = ray.get([median_total.remote(amounts) for amounts in regions.values()])
forecast = pd.DataFrame({"region": list(regions), "forecast": totals})
forecast.to_parquet(f"{os.environ['NBP_location']}/forecast.parquet")
dbutils.jobs.taskValues.set("total", sum(totals))
