# English to French, from a table with a column for each.
task: transduce
target: french
network: {kind: gru, hidden: 64}
epochs: 15
batch_size: 16
