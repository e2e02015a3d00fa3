description: Copies a shop's orders, forecasts each region's sales on Ray, and writes a report.
tasks:
  - name: orders
    ingest: {connection: shop, table: orders, cursor: updated_at}
    outputs:
      - {name: Orders, mode: merge, key: [id], checks: [{expect: "amount >= 0"}]}
  - name: targets
    ingest: {files: "landing/*.csv"}
    outputs: [{name: Targets, mode: merge, key: [region]}]
  - name: forecast
    ray: scripts/forecast.py
    compute: {size: medium}
    depends_on: [orders]
    inputs: [Orders]
    outputs: [Forecast]
  - name: report
    wheel: {package: ./tools, entry_point: report}
    parameters: {margin: 0.1}
    depends_on: [forecast, targets]
    inputs: [Forecast, Targets]
    outputs: [Report]
