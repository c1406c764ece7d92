# netkiln train examples/xor.csv --spec examples/xor-hidden.yaml --name xor
# A hidden layer does: full-batch gradient descent on squared error, from uniform weights.
target: xor
network: {hidden: [4], activation: tanh}
loss: squared_error
optimiser: momentum
batch_size: full
learning_rate: 0.3
schedule: constant
initialisation: uniform
initial_range: 0.7
epochs: 200
