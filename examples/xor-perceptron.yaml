# netkiln train examples/xor.csv --spec examples/xor-perceptron.yaml --name xor
# No line parts these four rows, so one perceptron never gets them all right.
target: xor
network: perceptron
epochs: 100
