# netkiln train examples/circle.csv --spec examples/circle-16.yaml --name circle
# Each of 16 hidden units draws a line, and together they fence in the circle.
target: place
network: {hidden: [16]}
batch_size: full
learning_rate: 0.1
epochs: 300
validation_fraction: 0
