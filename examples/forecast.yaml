# A week ahead for each shop, from the last four.
task: forecast
target: sold
time_column: day
series_column: shop
horizon: 7
window: 28
