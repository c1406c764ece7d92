# netkiln train examples/circle.csv --spec examples/circle-8.yaml --name circle
# Each of 8 hidden units draws a line, and together they fence in the circle.
target: place
network: {hidden: [8]}
batch_size: full
learning_rate: 0.1
epochs: 300
validation_fraction: 0
